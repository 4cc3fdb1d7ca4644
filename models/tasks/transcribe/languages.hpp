#pragma once

#include <string>
#include <string_view>

namespace tenslet::models {

/// "de" for "de", "DE", "<|de|>" and "German". What is no known name is taken for a code.
std::string language_code(std::string_view spelling);

}  // namespace tenslet::models
