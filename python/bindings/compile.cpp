// The plans beneath tenslet.compile. They hold no Python object, so they hide no reference cycle
// from the collector, and can be dropped without the GIL.
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <bit>
#include <span>

#include "callback.hpp"

namespace tenslet::python {
namespace {

/// The tensors of a result, and the number by which Python knows the rest of it.
using Results = std::pair<std::vector<Tensor>, std::int64_t>;
using Trace = nb::typed<nb::callable, Results(std::vector<Tensor>)>;

PlanCache::Body body_of(nb::handle trace) {
  return [trace](std::span<const Tensor> placeholders) -> PlanCache::Results {
    const Locked locked;
    const nb::object given = nb::cast(std::vector(placeholders.begin(), placeholders.end()));
    const nb::object returned = call_back(trace, nb::make_tuple(given));
    auto [tensors, number] = nb::cast<Results>(returned);
    return {std::move(tensors), std::make_shared<std::int64_t>(number)};
  };
}

Results call(const PlanCache& self, const std::vector<Tensor>& tensors, std::int64_t key,
             const Trace& trace) {
  const Unlocked unlocked;
  PlanCache::Results results = self.call(tensors, std::to_string(key), body_of(trace));
  return {std::move(results.tensors), *static_cast<const std::int64_t*>(results.structure.get())};
}

std::string dump(const PlanCache& self, const std::vector<Tensor>& tensors, std::int64_t key,
                 const Trace& trace) {
  const Unlocked unlocked;
  return self.dump(tensors, std::to_string(key), body_of(trace));
}

/// The same object, or an equal one of a type that cannot change. Null is the same only as null.
bool is_same(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (a == nullptr || b == nullptr || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a) != 0) {
    // -0.0 differs from 0.0, and NaN equals itself.
    return std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(a)) ==
           std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(b));
  }
  if (PyLong_CheckExact(a) != 0 || PyUnicode_CheckExact(a) != 0 || PyBytes_CheckExact(a) != 0) {
    return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
  }
  if (PyTuple_CheckExact(a) != 0) {
    return std::ranges::equal(std::span(PySequence_Fast_ITEMS(a), PyTuple_GET_SIZE(a)),
                              std::span(PySequence_Fast_ITEMS(b), PyTuple_GET_SIZE(b)), is_same);
  }
  return nb::isinstance<Tensor>(a) && &nb::cast<const Tensor&>(nb::handle(a)).state() ==
                                          &nb::cast<const Tensor&>(nb::handle(b)).state();
}

/// A guard is (owner, key, expected). It reads a dict's item, a closure's cell, or else
/// `key(owner)`. Whatever is absent counts as `missing`.
bool holds(PyObject* guard, PyObject* missing) {
  PyObject* owner = PyTuple_GET_ITEM(guard, 0);
  PyObject* key = PyTuple_GET_ITEM(guard, 1);
  PyObject* expected = PyTuple_GET_ITEM(guard, 2);
  nb::object found;
  if (PyCell_Check(owner) != 0) {
    found = nb::borrow(PyCell_GET(owner));
  } else if (PyCallable_Check(key) != 0) {
    found = nb::steal(without_being_unwound([&] { return PyObject_CallOneArg(key, owner); }));
  } else {
    found = nb::borrow(PyDict_GetItemWithError(owner, key));
  }
  if (!found.is_valid() && PyErr_Occurred() != nullptr) throw nb::python_error();
  return is_same(found.is_valid() ? found.ptr() : missing, expected);
}

/// The position of the first guard that fails, or -1. Every replay waits for this.
std::int64_t first_failure(const nb::tuple& guards, nb::handle missing) {
  for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(guards.ptr()); ++at) {
    PyObject* guard = PyTuple_GET_ITEM(guards.ptr(), at);
    if (PyTuple_CheckExact(guard) == 0 || PyTuple_GET_SIZE(guard) != 3) throw nb::type_error();
    if (!holds(guard, missing.ptr())) return at;
  }
  return -1;
}

}  // namespace

void bind_compile(nb::module_& module) {
  module.def("_first_failure", &first_failure);
  nb::class_<PlanCache>(module, "_PlanCache")
      .def(nb::init<>())
      .def_ro_static("capacity", &PlanCache::capacity)
      .def("call", &call)
      .def("dump", &dump);
}

}  // namespace tenslet::python
