// What binds a built-in layer.
#pragma once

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

/// For a layer that is called with one tensor.
template <class Layer>
void def_forward(nb::class_<Layer, nn::Module>& bound) {
  def(bound, "forward", &Layer::operator(), "x"_a);
}

void bind_convolution(nb::module_& module, nb::module_& nn);

}  // namespace tenslet::python
