// The values of JSON Schema's "format" that are enforced.
#pragma once

#include <map>
#include <string>

namespace tenslet::models {

/// By name, a pattern that only valid strings match. It leaves out rare forms, such as leap
/// seconds.
const std::map<std::string, std::string>& string_formats();

}  // namespace tenslet::models
