#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/quantized_routines.hpp"
#include "backends/cpu/simd/routines.hpp"
#include "base/arithmetic.hpp"
#include "ir/quantized.hpp"

namespace tenslet::cpu {

/// A matrix as ir/quantized.hpp lays it out, without its address.
class QuantizedMatrix {
 public:
  static constexpr std::int64_t tile_rows = ir::quantized::tile_rows;
  static constexpr std::int64_t slice_columns = ir::quantized::slice_columns;

  /// Some of the matrix. Its first column starts a slice.
  struct Part {
    std::int64_t row;
    std::int64_t column;
    std::int64_t rows;
    std::int64_t columns;
  };

  QuantizedMatrix(const Routines& simd, WeightFormat format, const ir::Operand& operand)
      : routines_(&simd.quantized(format)),
        format_(format),
        slices_(operand.shape[1]),
        block_bytes_(operand.shape[2]) {}

  const QuantizedRoutines& routines() const { return *routines_; }
  std::size_t format_number() const { return static_cast<std::size_t>(format_); }
  std::int64_t slices() const { return slices_; }
  std::int64_t block_bytes() const { return block_bytes_; }

  Blocks tile(const std::byte* data, std::int64_t number) const {
    return {data + number * slices_ * block_bytes_, slices_};
  }

  /// The blocks that hold a part, with a row of bytes for each tile.
  MatrixView bytes_of(std::byte* data, const Part& part) const {
    const MatrixView all{data, uint8, 0, 0, slices_ * block_bytes_, 1};
    const std::int64_t first = part.row / tile_rows;
    return all.part(first, part.column / slice_columns * block_bytes_,
                    ceil_div(part.row + part.rows, tile_rows) - first,
                    ceil_div(part.columns, slice_columns) * block_bytes_);
  }

  /// Writes a part's values in rows `pitch` floats apart, each to the end of its last slice.
  void unpack(std::byte* data, const Part& part, float* to, std::int64_t pitch) const {
    const MatrixView bytes = bytes_of(data, part);
    std::int64_t row = 0;
    for (std::int64_t number = 0; number < bytes.rows; ++number) {
      const std::int64_t first = (part.row + row) % tile_rows;
      const std::int64_t last = std::min(tile_rows, first + part.rows - row);
      const Blocks blocks{bytes.at(number, 0), bytes.columns / block_bytes_};
      routines_->unpack(blocks, first, last, to + row * pitch, pitch);
      row += last - first;
    }
  }

 private:
  const QuantizedRoutines* routines_;
  WeightFormat format_;
  std::int64_t slices_;
  std::int64_t block_bytes_;
};

}  // namespace tenslet::cpu
