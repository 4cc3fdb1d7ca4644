#include "kernels.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include <tenslet/bundle.hpp>
#include <tenslet/profile.hpp>
#include <tenslet/warm_up.hpp>

namespace tenslet::python {
namespace {

/// Through Python's own API, so that no destructor lies between it and the guard.
template <class... Arguments>
void call_back(nb::handle function, Arguments... arguments) {
  check_signals();
  const Locked locked;
  const nb::tuple given = nb::make_tuple(arguments...);
  const nb::object returned = nb::steal(
      without_being_unwound([&] { return PyObject_CallObject(function.ptr(), given.ptr()); }));
  if (!returned.is_valid()) throw nb::python_error();
}

Profile profile_callable(const nb::typed<nb::callable, nb::object()>& function, int repeats) {
  const Unlocked unlocked;
  return profile([&] { call_back(function); }, {.repeats = repeats});
}

void warm_up_callable(std::int64_t first, std::int64_t last,
                      const nb::typed<nb::callable, nb::object(std::int64_t)>& function) {
  const Unlocked unlocked;
  warm_up(first, last, [&](std::int64_t size) { call_back(function, size); });
}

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

}  // namespace

void bind_kernels(nb::module_& module) {
  bind_profile(module);
  module.def("warm_up", &warm_up_callable,
             "Builds the kernels of `function(size)` for all sizes from `first` to `last`, both\n"
             "included. `function` is only traced, as a compiled function is, so nothing runs.",
             "first"_a, "last"_a, "function"_a);
  const nb::call_guard<Unlocked> unlocked;
  module.def("use_kernel_bundle", &use_kernel_bundle,
             "Takes every CUDA kernel from this file, without NVRTC. Call it before anything else.",
             "path"_a, unlocked);
  module.def("recording_environment", &recording_environment,
             "The variables under which programs leave their kernels' sources in `folder`.",
             "folder"_a, "architectures"_a);
  module.def(
      "save_kernel_bundle",
      [](const std::filesystem::path& folder, const std::filesystem::path& path) {
        return save_kernel_bundle(folder, path, check_signals);
      },
      "Compiles what was left in `folder`. Returns the number of kernels by architecture.",
      "folder"_a, "path"_a, unlocked);
}

}  // namespace tenslet::python
