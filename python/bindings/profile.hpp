#pragma once

#include "binding.hpp"

namespace tenslet::python {

void bind_profile(nb::module_& module);

}  // namespace tenslet::python
