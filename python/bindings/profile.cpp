#include "profile.hpp"

#include <nanobind/stl/filesystem.h>

#include <tenslet/profile.hpp>

namespace tenslet::python {
namespace {

Profile profile_callable(const nb::typed<nb::callable, nb::object()>& function, int repeats) {
  const Unlocked unlocked;
  const auto call = [&] {
    const Locked locked;
    without_being_unwound([&] { function(); });
  };
  return profile(call, {.repeats = repeats});
}

}  // namespace

void bind_profile(nb::module_& module) {
  nb::class_<KernelPart>(module, "KernelPart", "One of the launches that a kernel takes.")
      .def_ro("name", &KernelPart::name)
      .def_ro("seconds", &KernelPart::seconds);
  nb::class_<KernelProfile>(module, "KernelProfile", "One kernel of a profiled call.")
      .def_ro("name", &KernelProfile::name)
      .def_ro("operations", &KernelProfile::operations)
      .def_ro("kind", &KernelProfile::kind)
      .def_ro("shapes", &KernelProfile::shapes)
      .def_ro("device", &KernelProfile::device)
      .def_ro("seconds", &KernelProfile::seconds)
      .def_ro("flops", &KernelProfile::flops, "The operations of its matrix products.")
      .def_ro("bytes", &KernelProfile::bytes, "The bytes of its operands, each once.")
      .def_ro("parts", &KernelProfile::parts, "Empty unless it takes several launches.");
  nb::class_<Profile>(module, "Profile", "Where the time of one call goes. Print it for a report.")
      .def_ro("kernels", &Profile::kernels)
      .def_ro("seconds", &Profile::seconds, "Of one call, without clocks between its kernels.")
      .def_ro("calls", &Profile::calls, "How often the function was called.")
      .def("report", &Profile::report, "Time, share and rate, by kernel and by kind.")
      .def("__str__", &Profile::report)
      .def("save_trace", &Profile::save_trace, "Writes a trace that Perfetto opens.", "path"_a);
  module.def("profile", &profile_callable,
             "Times the kernels that `function` launches, over 1 + 2 * repeats ordinary calls.",
             "function"_a, nb::kw_only(), "repeats"_a = ProfileOptions().repeats);
}

}  // namespace tenslet::python
