// The environment variables by which users steer the back ends. An empty one counts as unset.
#pragma once

#include <cstdlib>
#include <string>

namespace tenslet {

/// Empty if it is not set.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Any value but "0" is on.
inline bool switch_variable(const char* name, bool otherwise) {
  const std::string value = variable(name);
  return value.empty() ? otherwise : value != "0";
}

}  // namespace tenslet
