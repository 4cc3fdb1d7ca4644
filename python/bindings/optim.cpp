// What tenslet/optim.py is built on. Settings arrive as structs, whose fields that file fills in.
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "binding.hpp"

namespace tenslet::python {
namespace {

using optim::LossScaler;
using optim::Optimizer;
using Group = std::optional<std::size_t>;

optim::StepOptions step_options(std::optional<double> max_grad_norm,
                                const std::optional<Tensor>& lr_factor) {
  return {.max_grad_norm = max_grad_norm, .lr_factor = lr_factor.value_or(Tensor())};
}

void bind_optimizer(nb::module_& module) {
  nb::class_<Optimizer> optimizer(module, "Optimizer");
  def(
      optimizer, "step",
      [](const Optimizer& self, std::optional<double> max_grad_norm,
         const std::optional<Tensor>& lr_factor) {
        const Tensor norm = self.step(step_options(max_grad_norm, lr_factor));
        return norm.defined() ? std::optional(norm) : std::nullopt;
      },
      "max_grad_norm"_a.none(), "lr_factor"_a.none());
  def(optimizer, "zero_grad", &Optimizer::zero_grad);
  def(optimizer, "group_count", &Optimizer::group_count);
  def(optimizer, "parameters", &Optimizer::parameters);
  def(optimizer, "device", &Optimizer::device);
  def(optimizer, "lr", &Optimizer::lr);
  def(
      optimizer, "set_lr",
      [](const Optimizer& self, const std::variant<Tensor, double>& lr, Group group) {
        std::visit([&](const auto& value) { self.set_lr(value, group); }, lr);
      },
      "lr"_a, "group"_a.none());
  def(optimizer, "steps", &Optimizer::steps);
  def(optimizer, "state_dict", &Optimizer::state_dict);
  def(optimizer, "load_state_dict", &Optimizer::load_state_dict);
  def(optimizer, "to", [](const Optimizer& self, Device device) { self.to(device); });
}

/// Binds an optimizer, and returns the class of its settings with the fields that all have.
template <class Options>
nb::class_<Options> bind_kind(nb::module_& module, const char* name, const char* options_name) {
  using Kind = optim::OptimizerWith<Options>;
  nb::class_<Options> options(module, options_name);
  options.def(nb::init<>())
      .def_rw("lr", &Options::lr)
      .def_rw("weight_decay", &Options::weight_decay)
      .def_rw("maximize", &Options::maximize);
  if constexpr (requires { &Options::eps; }) options.def_rw("eps", &Options::eps);
  if constexpr (requires { &Options::betas; }) {
    // A tuple, since Python shares a default argument between calls.
    options.def_prop_rw(
        "betas", [](const Options& self) { return std::pair(self.betas[0], self.betas[1]); },
        [](Options& self, const std::array<double, 2>& betas) { self.betas = betas; });
  }
  if constexpr (requires { &Options::amsgrad; }) options.def_rw("amsgrad", &Options::amsgrad);
  if constexpr (requires { &Options::momentum; }) options.def_rw("momentum", &Options::momentum);

  nb::class_<Kind, Optimizer> kind(module, name);
  def_init(
      kind,
      +[](const Tensors& parameters, const Options& given) { return Kind(parameters, given); });
  def(kind, "add_group", &Kind::add_group);
  return options;
}

void bind_scaler(nb::module_& module) {
  using Options = LossScaler::Options;
  nb::class_<Options>(module, "LossScalerOptions")
      .def(nb::init<>())
      .def_ro("init_scale", &Options::init_scale)
      .def_ro("growth_factor", &Options::growth_factor)
      .def_ro("backoff_factor", &Options::backoff_factor)
      .def_ro("growth_interval", &Options::growth_interval);

  nb::class_<LossScaler> scaler(module, "LossScaler");
  def_init(
      scaler,
      +[](double init_scale, double growth_factor, double backoff_factor,
          std::int64_t growth_interval, Device device) {
        return LossScaler({init_scale, growth_factor, backoff_factor, growth_interval}, device);
      },
      "init_scale"_a, "growth_factor"_a, "backoff_factor"_a, "growth_interval"_a,
      "device"_a.none());
  def(scaler, "scale", &LossScaler::scale);
  def(
      scaler, "step",
      [](const LossScaler& self, const std::vector<Optimizer>& optimizers,
         std::optional<double> max_grad_norm, const std::optional<Tensor>& lr_factor) {
        return self.step(optimizers, step_options(max_grad_norm, lr_factor));
      },
      "optimizers"_a, "max_grad_norm"_a.none(), "lr_factor"_a.none());
  def(scaler, "current_scale", &LossScaler::current_scale);
  def(scaler, "state_dict", &LossScaler::state_dict);
  def(scaler, "load_state_dict", &LossScaler::load_state_dict);
  def(scaler, "to", [](const LossScaler& self, Device device) { self.to(device); });
}

}  // namespace

void bind_optim(nb::module_& module) {
  using namespace optim;
  bind_optimizer(module);
  bind_kind<SGDOptions>(module, "SGD", "SGDOptions")
      .def_rw("dampening", &SGDOptions::dampening)
      .def_rw("nesterov", &SGDOptions::nesterov);
  bind_kind<AdamOptions>(module, "Adam", "AdamOptions");
  bind_kind<AdamWOptions>(module, "AdamW", "AdamWOptions");
  bind_kind<RMSpropOptions>(module, "RMSprop", "RMSpropOptions")
      .def_rw("alpha", &RMSpropOptions::alpha)
      .def_rw("centered", &RMSpropOptions::centered);
  bind_kind<AdagradOptions>(module, "Adagrad", "AdagradOptions")
      .def_rw("lr_decay", &AdagradOptions::lr_decay)
      .def_rw("initial_accumulator_value", &AdagradOptions::initial_accumulator_value);
  bind_kind<LambOptions>(module, "Lamb", "LambOptions");
  bind_scaler(module);

  def(module, "grad_norm", &grad_norm);
  def(module, "clip_grad_norm", &clip_grad_norm);
  def(module, "warmup_schedule", &warmup_schedule,
      "min(1, (steps + 1) / warmup_steps), as a float32 tensor.", "steps"_a, "warmup_steps"_a);
  def(
      module, "cosine_schedule",
      [](const Tensor& steps, std::int64_t warmup_steps, std::int64_t total_steps,
         double final_factor) {
        return cosine_schedule(steps, {warmup_steps, total_steps, final_factor});
      },
      "The warm-up, then half a cosine from 1 to `final_factor`, where it stays from\n"
      "`total_steps` on.",
      "steps"_a, nb::kw_only(), "warmup_steps"_a = CosineOptions().warmup_steps, "total_steps"_a,
      "final_factor"_a = CosineOptions().final_factor);
}

}  // namespace tenslet::python
