// Gradients, and the operations that only training uses.
#include "callback.hpp"
#include "scope.hpp"

namespace tenslet::python {
namespace {

using OptionalTensor = const std::optional<Tensor>&;

std::optional<Tensor> get_grad(const Tensor& self) {
  Tensor gradient = self.grad();
  return gradient.defined() ? std::optional(std::move(gradient)) : std::nullopt;
}

using OptionalTensors = std::vector<std::optional<Tensor>>;

Tensors as_tensors(const OptionalTensors& given) {
  Tensors tensors;
  for (const std::optional<Tensor>& tensor : given) tensors.push_back(tensor.value_or(Tensor()));
  return tensors;
}

nb::list as_list(const Tensors& tensors) {
  nb::list list;
  for (const Tensor& tensor : tensors)
    list.append(tensor.defined() ? nb::cast(tensor) : nb::none());
  return list;
}

/// The function takes and gives lists, in which None stands for an undefined tensor.
auto over_lists(nb::handle function) {
  return [held = share(function)](const auto&... lists) {
    const Locked locked;
    return as_tensors(
        nb::cast<OptionalTensors>(call_back(held.get(), nb::make_tuple(as_list(lists)...))));
  };
}

Tensors call_custom(nb::handle forward, nb::handle rule, const OptionalTensors& inputs) {
  const CustomForward function = custom_gradient(over_lists(forward), over_lists(rule));
  const Unlocked unlocked;
  return function(as_tensors(inputs));
}

nb::object call_checkpointed(nb::handle function) {
  const autograd::CheckpointScope scope([held = share(function)] {
    const Locked locked;
    call_back(held.get(), nb::tuple());
  });
  return call_back(function, nb::tuple());
}

void set_grad(const Tensor& self, OptionalTensor gradient) {
  self.set_grad(gradient.value_or(Tensor()));
}

const Tensor& set_requires_grad(const Tensor& self, bool requires_grad) {
  self.set_requires_grad(requires_grad);
  return self;
}

void backward(const Tensor& self, OptionalTensor gradient, bool retain_graph) {
  self.backward(gradient.value_or(Tensor()), retain_graph);
}

}  // namespace

void bind_autograd(nb::module_& module, nb::class_<Tensor>& tensor) {
  tensor
      .def_prop_rw(
          "requires_grad", &Tensor::requires_grad,
          [](const Tensor& self, bool requires_grad) { self.set_requires_grad(requires_grad); },
          "Whether `backward` reaches this tensor. It can be set on a float leaf.")
      .def_prop_ro("is_leaf", &Tensor::is_leaf, "Whether it has no history.")
      .def_prop_rw("grad", adapt(&get_grad, "grad"), adapt(&set_grad, "grad"),
                   nb::for_setter("value"_a.none()),
                   "A leaf's sum of gradients. Assigning None clears it.");
  for (const char* name : {"set_requires_grad", "requires_grad_"}) {
    def(tensor, name, &set_requires_grad, "Sets `requires_grad`, and returns the tensor.",
        "requires_grad"_a = true, nb::rv_policy::none);
  }
  def(tensor, "backward", &backward,
      "Adds to the `grad` of each leaf that this tensor was computed from. `gradient` may be left\n"
      "out if it has one element. The history is freed, unless it is retained.",
      "gradient"_a = nb::none(), "retain_graph"_a = false);
  def(tensor, "detach", &Tensor::detach, "A view of the same elements, without their history.");

  module.def("_call_custom", &call_custom).def("_call_checkpointed", &call_checkpointed);
  def(module, "is_grad_enabled", &is_grad_enabled, "Whether this thread records histories.");
  def(module, "no_grad", &scope_of<NoGradScope>, "A scope in which no history is recorded.");
  def(
      module, "enable_grad", [] { return scope_of<GradScope>(true); },
      "A scope that undoes `no_grad`.");

  def(module, "dropout", &dropout,
      "Zeroes each element with probability p, and divides the rest by 1 - p.", "x"_a, "p"_a = 0.5,
      "training"_a = true);
}

}  // namespace tenslet::python
