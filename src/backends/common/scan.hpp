// Scan as both GPU back ends do it. A team of threads goes along one segment of a row, a tile at a
// time. Rows that are too few to fill the device are cut into several segments, and take a
// reduce-then-scan: the segments' totals, a scan of those, and then the segments themselves. So no
// block waits for another.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/common/view.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::common {

struct ScanGeometry {
  /// In a block.
  static constexpr int threads = 256;
  /// The elements that a thread holds at once.
  static constexpr int items = 8;

  ScanGeometry(std::int64_t rows, std::int64_t length, bool are_rows_adjacent,
               std::int64_t saturating_threads) {
    if (!are_rows_adjacent) {
      // A team reads at least a whole sector of 32 bytes.
      const std::int64_t wanted =
          std::max(ceil_div(length, items), std::min<std::int64_t>(length, 8));
      members = std::min<std::int64_t>(
          threads, static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(wanted))));
    }
    const std::int64_t tiles = ceil_div(length, members * items);
    std::int64_t each = std::min(tiles, max_tiles);
    if (rows * members < saturating_threads && tiles > max_uncut_tiles) {
      const std::int64_t wanted = ceil_div(waves * saturating_threads, rows * members);
      each = std::clamp<std::int64_t>(ceil_div(tiles, wanted), 2, max_tiles);
    }
    share = each * members * items;
    segments = ceil_div(tiles, each);
  }

  /// The threads in a team: a power of two.
  std::int64_t members = 1;
  /// The length of a segment, in whole tiles.
  std::int64_t share;
  std::int64_t segments;

 private:
  /// Bounds the rounds of a loop, and the roundings in a running total.
  static constexpr std::int64_t max_tiles = 2048;
  /// So many rounds take no longer than two more launches.
  static constexpr std::int64_t max_uncut_tiles = 8;
  /// Short segments in several waves leave little of the device idle at the end.
  static constexpr std::int64_t waves = 8;
};

/// Whether neighbouring rows lie closer together than a row's elements. Each row then takes one
/// thread, so that a warp's loads are coalesced.
inline bool has_adjacent_rows(const View& input) {
  for (int axis = 0; axis + 1 < input.rank(); ++axis) {
    const std::int64_t stride = input.strides[axis];
    if (stride > 0 && stride < input.strides[-1] && input.shape[axis] >= 4) return true;
  }
  return false;
}

/// A scan's scratch memory: each segment's total, and the scan of those, as [rows, segments].
struct SegmentTotals {
  template <class Plan>
  SegmentTotals(Plan& plan, DType output, std::int64_t rows, std::int64_t segments)
      : own(plan.scratch(ir::dtype_of(ir::type_of(output)), {rows, segments})),
        scanned(plan.scratch(own.dtype, own.shape)) {}

  View own;
  View scanned;
};

}  // namespace tenslet::common
