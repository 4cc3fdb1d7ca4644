// Python's functions and objects, as C++ holds and calls them.
#pragma once

#include <memory>

#include "binding.hpp"

namespace tenslet::python {

/// A reference that any thread may drop.
inline std::shared_ptr<PyObject> share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const Locked locked;
            Py_DECREF(held);
          }};
}

/// For a thread that may be a daemon, and that holds the GIL.
inline nb::object call_back(nb::handle function, const nb::tuple& arguments,
                            nb::handle keywords = {}) {
  // Through Python's own API, so that no destructor lies between it and the guard.
  nb::object result = nb::steal(without_being_unwound(
      [&] { return PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr()); }));
  if (!result.is_valid()) throw nb::python_error();
  return result;
}

}  // namespace tenslet::python
