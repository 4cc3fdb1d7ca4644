#pragma once

#include <bit>
#include <cstdint>

namespace tenslet::ir {

/// What the terms of a mean, and its divisor, are multiplied by where they are summed in float32,
/// so that the sum is no greater than its greatest term and cannot overflow. It is a power of two,
/// which changes no bit unless a term becomes subnormal.
inline float mean_gain(std::int64_t terms) {
  return 1 / static_cast<float>(std::bit_ceil(static_cast<std::uint64_t>(terms)));
}

}  // namespace tenslet::ir
