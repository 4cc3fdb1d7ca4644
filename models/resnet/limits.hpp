#pragma once

#include <cstdint>

namespace tenslet::models {

/// How many times narrower a bottleneck is inside, and so the least width that it can have.
inline constexpr std::int64_t bottleneck_reduction = 4;

}  // namespace tenslet::models
