#include <limits>
#include <utility>

#include <tenslet/ops.hpp>
#include <tenslet/optim.hpp>

#include "base/check.hpp"
#include "optim/state.hpp"

namespace tenslet::optim {
namespace {

/// However long the gradients stay infinite, the scale keeps a reciprocal and can recover.
constexpr double min_scale = 0x1p-24;
constexpr double max_float = std::numeric_limits<float>::max();

void require_scale(std::string_view name, double scale) {
  require(scale >= min_scale && scale <= max_float,
          "LossScaler: {} must be a finite float32 of at least 2^-24, but is {}", name, scale);
}

}  // namespace

LossScaler::LossScaler(const Options& options, Device device) : options_(options) {
  require_scale("init_scale", options.init_scale);
  require(options.growth_factor > 1 && options.growth_factor <= max_float,
          "LossScaler: growth_factor must be finite and above 1, but is {}", options.growth_factor);
  require(options.backoff_factor > 0 && options.backoff_factor < 1,
          "LossScaler: backoff_factor must be in (0, 1), but is {}", options.backoff_factor);
  require(options.growth_interval > 0 && std::in_range<std::int32_t>(options.growth_interval),
          "LossScaler: growth_interval must be a positive int32, but is {}",
          options.growth_interval);
  scale_ = full({}, options.init_scale, float32, device);
  finite_steps_ = zeros({}, int32, device);
}

Tensor LossScaler::scale(const Tensor& loss) const {
  require(is_float(loss.dtype()), "LossScaler: a loss must be a float, but is {}", loss.dtype());
  require(loss.device() == scale_.device(), "LossScaler: the loss is on {}, but the scale is on {}",
          loss.device(), scale_.device());
  return loss.to(float32) * scale_;
}

Tensor LossScaler::step(const Optimizer& optimizer, const StepOptions& options) const {
  return step(std::vector{optimizer}, options);
}

Tensor LossScaler::step(const std::vector<Optimizer>& optimizers,
                        const StepOptions& options) const {
  require(!optimizers.empty(), "LossScaler: there are no optimizers to step");
  List parameters;
  for (const Optimizer& optimizer : optimizers) {
    require(optimizer.device() == scale_.device(),
            "LossScaler: an optimizer is on {}, but the scale is on {}", optimizer.device(),
            scale_.device());
    if (optimizers.size() == 1) break;
    for (const Tensor& parameter : optimizer.parameters()) parameters.push_back(parameter);
  }
  require(distinct_parameters("LossScaler", parameters).size() == parameters.size(),
          "LossScaler: a parameter is in two of the optimizers");

  const auto adjust_scale = [this](const GradientScaling& scaling) {
    ForEachBuilder builder("LossScaler");
    const Term scale = builder.load({scale_});
    const Term last_run = builder.load({finite_steps_});
    const Term run = last_run + builder.integer(1);
    const Term zero = builder.integer(0);
    const Term is_early =
        run < builder.integer(static_cast<std::int32_t>(options_.growth_interval));
    const Term grown = scale * options_.growth_factor;
    const Term kept = where(is_early, scale, where(is_finite(grown), grown, scale));
    const Term lowered = maximum(scale * options_.backoff_factor, min_scale);
    const Term was_finite = 0 < builder.shared(scaling.is_finite);
    Term next_scale = where(was_finite, kept, lowered);
    Term next_run = where(was_finite, where(is_early, run, zero), zero);
    if (scaling.index_fault.defined()) {
      const Term has_fault = 0 < builder.shared(scaling.index_fault);
      next_scale = where(has_fault, scale, next_scale);
      next_run = where(has_fault, last_run, next_run);
    }
    builder.store(next_scale, {scale_});
    builder.store(next_run, {finite_steps_});
    builder.run();
  };
  return step_all(optimizers, options, scale_, adjust_scale).norm;
}

Tensor LossScaler::current_scale() const { return scale_; }

NamedTensors LossScaler::state_dict() const {
  return {{"scale", scale_}, {"finite_steps", finite_steps_}};
}

void LossScaler::load_state_dict(const NamedTensors& values) const {
  require_eager("load_state_dict");
  require_keys({{"scale", {float32, {}}}, {"finite_steps", {int32, {}}}}, values);
  require_scale("the loaded scale", values.at("scale").item());
  const auto finite_steps = values.at("finite_steps").item<std::int32_t>();
  require(finite_steps >= 0, "LossScaler: the loaded finite_steps is {}", finite_steps);
  for (const auto& [name, tensor] : state_dict()) tensor.copy_(values.at(name).detach());
}

const LossScaler& LossScaler::to(Device device) const {
  move_all({scale_, finite_steps_}, device);
  return *this;
}

}  // namespace tenslet::optim
