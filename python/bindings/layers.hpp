// What binds a built-in layer.
#pragma once

#include <fmt/core.h>

#include <any>
#include <functional>
#include <memory>
#include <string>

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

/// An option as Python reads it back.
template <class Value>
Value shown(const Value& value) {
  return value;
}

/// So that 1e-5 does not become 9.999999747378752e-06.
inline double shown(float value) {
  return nb::cast<double>(nb::float_(nb::str(fmt::format("{}", value).c_str())));
}

inline std::string shown(Approximate value) { return value == Approximate::tanh ? "tanh" : "none"; }

inline nb::typed<nb::tuple, int, int> shown(const Size2d& value) {
  return nb::make_tuple(value.height, value.width);
}

/// An attribute for an option that `set_options` changes.
template <class Layer, class Options, class Value>
void def_option(nb::class_<Layer, nn::Module>& bound, const char* name, Value Options::*field) {
  bound.def_prop_rw(
      name, [field](const Layer& self) { return shown(self.options().*field); },
      [field](const Layer& self, Given<Value> given) {
        Options options = self.options();
        options.*field = take<Value>(given);
        self.set_options(options);
      });
}

/// An attribute for an option that shaped the parameters.
template <class Layer, class Options, class Value>
void def_fixed(nb::class_<Layer, nn::Module>& bound, const char* name, Value Options::*field) {
  bound.def_prop_rw(
      name, [field](const Layer& self) { return shown(self.options().*field); },
      [field, name](const Layer& self, Given<Value> given) {
        if (self.options().*field == take<Value>(given)) return;
        throw ArgumentError(
            fmt::format("'{}' is fixed when the layer is made; make a new layer instead", name));
      });
}

/// An attribute for a bias, which may be None.
template <class Layer>
void def_bias(nb::class_<Layer, nn::Module>& bound) {
  bound.def_prop_rw(
      "bias", [](const Layer& self) { return self.bias(); },
      [](Layer& self, const std::optional<Tensor>& bias) {
        if (!bias) return self.remove("bias");
        const std::optional<Tensor>& present = self.bias();
        if (!present || &present->state() != &bias->state()) self.replace_tensor("bias", *bias);
      },
      nb::for_setter("value"_a.none()));
}

void bind_convolution(nb::module_& module, nb::module_& nn);

}  // namespace tenslet::python
