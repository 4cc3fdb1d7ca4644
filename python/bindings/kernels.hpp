#pragma once

#include "binding.hpp"

namespace tenslet::python {

/// The profiler, the warm-up and bundles.
void bind_kernels(nb::module_& module);

}  // namespace tenslet::python
