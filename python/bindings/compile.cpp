// The plans beneath tenslet.compile. They hold no Python object, so they hide no reference cycle
// from the collector, and can be dropped without the GIL.
#include <nanobind/stl/pair.h>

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
    return std::bit_cast<std::uint64_t>(PyFloat_AsDouble(a)) ==
           std::bit_cast<std::uint64_t>(PyFloat_AsDouble(b));
  }
  if (PyLong_CheckExact(a) != 0 || PyUnicode_CheckExact(a) != 0 || PyBytes_CheckExact(a) != 0) {
    return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
  }
  if (PyTuple_CheckExact(a) != 0) {
    const Py_ssize_t size = PyTuple_Size(a);
    if (PyTuple_Size(b) != size) return false;
    for (Py_ssize_t at = 0; at < size; ++at) {
      if (!is_same(PyTuple_GetItem(a, at), PyTuple_GetItem(b, at))) return false;
    }
    return true;
  }
  return nb::isinstance<Tensor>(a) && &nb::cast<const Tensor&>(nb::handle(a)).state() ==
                                          &nb::cast<const Tensor&>(nb::handle(b)).state();
}

/// A guard is (owner, key, expected). It reads a dict's item, a closure's cell, or else
/// `key(owner)`. Whatever is absent counts as `missing`.
bool holds(PyObject* guard, PyObject* missing, nb::handle cell_type) {
  PyObject* owner = PyTuple_GetItem(guard, 0);
  PyObject* key = PyTuple_GetItem(guard, 1);
  PyObject* expected = PyTuple_GetItem(guard, 2);
  nb::object found;
  if (nb::handle(owner).type().is(cell_type)) {
    // The stable ABI has no functions for cells.
    found = nb::getattr(owner, "cell_contents", missing);
  } else if (PyCallable_Check(key) != 0) {
    found = nb::steal(
        without_being_unwound([&] { return PyObject_CallFunctionObjArgs(key, owner, nullptr); }));
  } else {
    found = nb::borrow(PyDict_GetItemWithError(owner, key));
  }
  if (!found.is_valid() && PyErr_Occurred() != nullptr) throw nb::python_error();
  return is_same(found.is_valid() ? found.ptr() : missing, expected);
}

/// The position of the first guard that fails, or -1. Every replay waits for this.
std::int64_t first_failure(const nb::tuple& guards, nb::handle missing, nb::handle cell_type) {
  const Py_ssize_t count = PyTuple_Size(guards.ptr());
  for (Py_ssize_t at = 0; at < count; ++at) {
    PyObject* guard = PyTuple_GetItem(guards.ptr(), at);
    if (PyTuple_CheckExact(guard) == 0 || PyTuple_Size(guard) != 3) throw nb::type_error();
    if (!holds(guard, missing.ptr(), cell_type)) return at;
  }
  return -1;
}

}  // namespace

void bind_compile(nb::module_& module) {
  // The type is static, so it needs no reference.
  const nb::handle cell_type = nb::module_::import_("types").attr("CellType");
  module.def("_first_failure", [cell_type](const nb::tuple& guards, nb::handle missing) {
    return first_failure(guards, missing, cell_type);
  });
  nb::class_<PlanCache>(module, "_PlanCache")
      .def(nb::init<>())
      .def_ro_static("capacity", &PlanCache::capacity)
      .def("call", &call)
      .def("dump", &dump);
}

}  // namespace tenslet::python
