#pragma once

#include <string>
#include <string_view>

namespace tenslet::cuda {

/// The SHA-256 of FIPS 180-4, as 64 lower-case hexadecimal digits.
std::string sha256(std::string_view message);

}  // namespace tenslet::cuda
