#pragma once

#include <array>
#include <span>

#include "backends/cpu/simd/routines.hpp"

namespace tenslet::cpu {

/// What to prefetch during one product.
class Lookahead {
 public:
  /// Adds part `part` of `parts` of a plane, if it is contiguous along either side.
  void add(Plane plane, std::int64_t part = 0, std::int64_t parts = 1) {
    if (plane.column_stride != 1) plane = plane.transposed();
    const std::int64_t first = plane.rows * part / parts;
    const std::int64_t runs = plane.rows * (part + 1) / parts - first;
    if (plane.column_stride != 1 || runs * plane.columns == 0 || count_ == regions_.size()) return;
    const auto size = static_cast<std::int64_t>(size_of(plane.dtype));
    regions_[count_++] =
        plane.row_stride == plane.columns
            ? Region{plane.at(first, 0), 1, runs * plane.columns * size}
            : Region{plane.at(first, 0), runs, plane.columns * size, plane.row_stride * size};
  }

  std::span<const Region> regions() const { return {regions_.data(), count_}; }

 private:
  std::array<Region, 6> regions_;
  std::size_t count_ = 0;
};

}  // namespace tenslet::cpu
