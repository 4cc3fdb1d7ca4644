// Python's values, for C++ that takes JSON.
#pragma once

#include <string>
#include <vector>

#include "binding.hpp"

namespace tenslet::python {

using JsonObject = nb::typed<nb::dict, nb::str, nb::any>;
using Objects = std::vector<JsonObject>;

inline std::string to_json(nb::handle value) {
  const nb::object dumps = nb::module_::import_("json").attr("dumps");
  return nb::cast<std::string>(dumps(value, "ensure_ascii"_a = false));
}

}  // namespace tenslet::python
