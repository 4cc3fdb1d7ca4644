// What binds a built-in layer.
#pragma once

#include <any>
#include <functional>

#include "binding.hpp"

namespace tenslet::python {

/// `make` takes the layer's own arguments, which `extras` name, and then a dtype and a device.
template <class Make, class... Extras>
auto layer(nb::module_& nn, const char* name, const char* doc, Make make, const Extras&... extras) {
  using Layer = typename decltype(std::function(make))::result_type;
  nb::class_<Layer, nn::Module> bound(nn, name, doc);
  def_init(bound, +make, extras..., nb::kw_only(), "dtype"_a = float32, "device"_a = nb::none());
  return bound;
}

/// What a built-in module passes to a child beside a tensor. Python only hands it on.
struct Context {
  std::any value;
};

/// Binds `forward(x)` or, where `operator()` takes a context, `forward(x, context=None)`.
template <class Layer, class... Bases>
void def_forward(nb::class_<Layer, Bases...>& bound) {
  if constexpr (requires { nn::context_of(&Layer::operator()); }) {
    def(
        bound, "forward",
        [](Layer& self, const Tensor& x, const Context* context) {
          const std::shared_ptr<Layer> borrowed(std::shared_ptr<void>(), &self);
          auto result =
              nn::forward_of(borrowed)(x, context != nullptr ? context->value : std::any());
          if (result) return *std::move(result);
          throw ArgumentError("forward: this layer needs the context that its own model gives it");
        },
        "x"_a, "context"_a = nb::none());
  } else {
    def(
        bound, "forward", [](const Layer& self, const Tensor& x) { return self(x); }, "x"_a);
  }
}

void bind_convolution(nb::module_& module, nb::module_& nn);

}  // namespace tenslet::python
