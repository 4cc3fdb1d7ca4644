#pragma once

#include "binding.hpp"

namespace tenslet::python {

/// Where operations are bound. `def` makes a function of the package, and `both` a method too.
struct Operations {
  /// The function's first parameter is named x.
  template <class Function, class... Extras>
  void both(const char* name, Function function, const char* doc, const Extras&... extras) const {
    def(module, name, function, doc, "x"_a, extras...);
    def(tensor, name, function, doc, extras...);
  }

  /// A function of which either operand may be a number, and its method.
  template <Tensor (*operation)(const TensorOrNumber&, const TensorOrNumber&)>
  void binary(const char* name, const char* doc) const {
    const auto method = [](const Tensor& a, const TensorOrNumber& b) { return operation(a, b); };
    def(module, name, operation, doc, "a"_a, "b"_a);
    def(tensor, name, method, doc, "other"_a);
  }

  nb::module_& module;
  nb::class_<Tensor>& tensor;
};

}  // namespace tenslet::python
