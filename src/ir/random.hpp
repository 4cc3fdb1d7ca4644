#pragma once

#include "ir/expr.hpp"

namespace tenslet::ir {

/// As the `immediate` of `Op::random`, it takes word `position % 4` at `position / 4`. Four
/// neighbours then share Philox's ten rounds, which otherwise take longer than moving their bytes.
inline constexpr Word word_by_position = 4;

}  // namespace tenslet::ir
