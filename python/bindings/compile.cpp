// The plans beneath tenslet.compile. They hold no Python object, so they hide no reference cycle
// from the collector, and can be dropped without the GIL.
#include <nanobind/stl/pair.h>

#include "binding.hpp"

namespace tenslet::python {
namespace {

/// The tensors of a result, and the number by which Python knows the rest of it.
using Results = std::pair<std::vector<Tensor>, std::int64_t>;
using Trace = nb::typed<nb::callable, Results(std::vector<Tensor>)>;

PlanCache::Body body_of(nb::handle trace) {
  return [trace](std::span<const Tensor> stand_ins) -> PlanCache::Results {
    const Locked locked;
    const nb::object given = nb::cast(std::vector(stand_ins.begin(), stand_ins.end()));
    // Through Python's own API, so that no destructor lies between it and the guard.
    const nb::object returned = nb::steal(
        without_being_unwound([&] { return PyObject_CallOneArg(trace.ptr(), given.ptr()); }));
    if (!returned.is_valid()) throw nb::python_error();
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

}  // namespace

void bind_compile(nb::module_& module) {
  nb::class_<PlanCache>(module, "_PlanCache")
      .def(nb::init<>())
      .def_ro_static("capacity", &PlanCache::capacity)
      .def("call", &call)
      .def("dump", &dump);
}

}  // namespace tenslet::python
