// What binds a built-in layer.
#pragma once

#include <fmt/core.h>

#include <any>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <typeindex>

#include "binding.hpp"
#include "default_dtype.hpp"

namespace tenslet::python {

/// For each type that `copy.deepcopy` takes, what constructs a layer like a given one in place.
inline std::map<std::type_index, void (*)(void*, const nn::Module&)>& rebuilders() {
  static std::map<std::type_index, void (*)(void*, const nn::Module&)> by_type;
  return by_type;
}

template <class Layer>
void allow_deepcopy() {
  rebuilders()[typeid(Layer)] = [](void* place, const nn::Module& like) {
    const std::shared_ptr<Layer> made = nn::rebuilt(dynamic_cast<const Layer&>(like));
    if (!made) throw UnsupportedError("deepcopy: this type of layer cannot be copied");
    new (place) Layer(*made);
  };
}

/// `make` takes the layer's own arguments, which `extras` name, then a `DTypeOr` and a device.
template <class Base = nn::Module, class Make, class... Extras>
auto layer(nb::module_& nn, const char* name, const char* doc, Make make, const Extras&... extras) {
  using Layer = typename decltype(std::function(make))::result_type;
  nb::class_<Layer, Base> bound(nn, name, doc);
  allow_deepcopy<Layer>();
  def_init(bound, +make, extras..., nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none());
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

inline nb::typed<nb::tuple, int, int, int> shown(const Size3d& value) {
  return nb::make_tuple(value.depth, value.height, value.width);
}

inline std::optional<double> shown(std::optional<float> value) {
  return value ? std::optional(shown(*value)) : std::nullopt;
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

/// An attribute for a parameter that a layer may lack, and that is then None.
template <class Layer>
void def_tensor(nb::class_<Layer, nn::Module>& bound, const char* name) {
  bound.def_prop_rw(
      name, [name](nn::Module& self) { return self.parameter(name).get(); },
      [name](nn::Module& self, const std::optional<Tensor>& tensor) {
        if (!tensor) return self.remove(name);
        const std::optional<Tensor> present = self.parameter(name).get();
        if (!present || &present->state() != &tensor->state()) self.replace_tensor(name, *tensor);
      },
      nb::for_setter("value"_a.none()));
}

template <class Layer>
void def_bias(nb::class_<Layer, nn::Module>& bound) {
  def_tensor(bound, "bias");
}

void bind_recurrent(nb::module_& nn);
void bind_convolution(nb::module_& module);
void bind_convolution_layers(nb::module_& nn);
void bind_normalization(nb::module_& module, nb::module_& nn);
void bind_resampling(nb::module_& module);

}  // namespace tenslet::python
