#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "ir/primitive.hpp"

namespace tenslet::ir {

/// What the kernels and the shaders call a kind of Scan.
constexpr std::string_view name_of(Scan::Kind kind) {
  constexpr std::array names{"sum", "prod", "max", "min", "logsumexp"};
  return names[static_cast<std::size_t>(kind)];
}

}  // namespace tenslet::ir
