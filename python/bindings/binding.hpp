// What makes a C++ function a Python one in a line:
//
//     def(module, "zeros", &zeros, "A tensor of zeros.", "shape"_a, "dtype"_a = float32, ...);
//
// The function runs without the GIL, and its parameters take the forms that Python users write.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arguments.hpp"
#include "gil.hpp"
#include "named_tuple.hpp"

namespace tenslet::python {

namespace nb = nanobind;
using nb::literals::operator""_a;

template <class Result, class... Parameters>
auto adapt(Result (*function)(Parameters...), [[maybe_unused]] const char* name) {
  return [=](Given<Parameters>... given) -> Result {
    const Unlocked unlocked;
    return function(take<Parameters>(given, name)...);
  };
}

template <class Result, class Self, class... Parameters>
auto adapt(Result (Self::*method)(Parameters...) const, [[maybe_unused]] const char* name) {
  return [=](const Self& self, Given<Parameters>... given) -> Result {
    const Unlocked unlocked;
    return (self.*method)(take<Parameters>(given, name)...);
  };
}

template <class Result, class Self, class... Parameters>
auto adapt(Result (Self::*method)(Parameters...), [[maybe_unused]] const char* name) {
  return [=](Self& self, Given<Parameters>... given) -> Result {
    const Unlocked unlocked;
    return (self.*method)(take<Parameters>(given, name)...);
  };
}

/// A lambda without captures.
template <class Lambda>
requires std::is_class_v<Lambda>
auto adapt(Lambda lambda, const char* name) { return adapt(+lambda, name); }

/// Binds a function, method or lambda in a module or class. It must touch no Python object.
template <class Scope, class Function, class... Extras>
void def(Scope& scope, const char* name, Function function, const Extras&... extras) {
  scope.def(name, adapt(function, name), extras...);
}

/// Binds the constructor of a class from a lambda that returns one.
template <class Class, class Made, class... Parameters, class... Extras>
void def_init(Class& scope, Made (*make)(Parameters...), const Extras&... extras) {
  const auto construct = [make](Made* self, Given<Parameters>... given) {
    const Unlocked unlocked;
    new (self) Made(make(take<Parameters>(given)...));
  };
  scope.def("__init__", construct, extras...);
}

/// Raises one of the classes in tenslet/errors.py.
[[noreturn]] void raise(const char* error, const std::string& message);

// Each part of the package has a file of its own.
void bind_errors();
void bind_runtime(nb::module_& module);
void bind_tensor(nb::class_<Tensor>& tensor);
void bind_subscripts(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_indexing(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_shaping(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_creation(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_exchange(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_shorthands(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_numerics(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_operations(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_sorting(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_math(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_activations(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_losses(nb::module_& module);
void bind_spectral(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_autograd(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_compile(nb::module_& module);
void bind_quantize(nb::module_& module);
void bind_decoding(nb::module_& module);
void bind_module(nb::module_& nn);
void bind_layers(nb::module_& nn);
void bind_optim(nb::module_& module);

}  // namespace tenslet::python
