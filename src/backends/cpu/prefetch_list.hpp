#pragma once

#include <array>
#include <span>

#include "backends/cpu/simd/routines.hpp"

namespace tenslet::cpu {

/// What to prefetch during one product.
class PrefetchList {
 public:
  /// Adds part `part` of `parts` of a matrix, if it is contiguous along either side.
  void add(MatrixView matrix, std::int64_t part = 0, std::int64_t parts = 1) {
    if (matrix.column_stride != 1) matrix = matrix.transposed();
    const std::int64_t first = matrix.rows * part / parts;
    const std::int64_t runs = matrix.rows * (part + 1) / parts - first;
    if (matrix.column_stride != 1 || runs * matrix.columns == 0 || count_ == regions_.size())
      return;
    const auto size = static_cast<std::int64_t>(size_of(matrix.dtype));
    regions_[count_++] =
        matrix.row_stride == matrix.columns
            ? Region{matrix.at(first, 0), 1, runs * matrix.columns * size}
            : Region{matrix.at(first, 0), runs, matrix.columns * size, matrix.row_stride * size};
  }

  /// The same for a matrix that will be written.
  void add_output(const MatrixView& matrix, std::int64_t part = 0, std::int64_t parts = 1) {
    const std::size_t next = count_;
    add(matrix, part, parts);
    if (count_ > next) regions_[next].is_output = true;
  }

  std::span<const Region> regions() const { return {regions_.data(), count_}; }

 private:
  std::array<Region, 6> regions_;
  std::size_t count_ = 0;
};

}  // namespace tenslet::cpu
