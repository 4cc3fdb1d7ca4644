#pragma once

#include "binding.hpp"

namespace tenslet::python {

/// What tenslet/distributed.py is built on.
void bind_distributed(nb::module_& module);

}  // namespace tenslet::python
