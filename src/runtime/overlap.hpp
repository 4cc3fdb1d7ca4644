// Whether strided layouts share memory. The answers are exact for the views that slicing and
// transposing make. Where a contrived layout would take long to decide, they err towards overlap.
#pragma once

#include <cstdint>

#include "ir/operand.hpp"

namespace tenslet::runtime {

enum class Overlap : std::uint8_t {
  none,
  /// The very same view: each element of one is the corresponding element of the other.
  same,
  partial,
};

/// For layouts in one piece of memory, where `b` starts `distance` bytes after `a`.
Overlap overlap(const ir::Operand& a, const ir::Operand& b, std::int64_t distance);

/// Whether two of the layout's elements share an address.
bool overlaps_itself(const ir::Operand& layout);

}  // namespace tenslet::runtime
