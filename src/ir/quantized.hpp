// The layout of a quantized matrix [rows, columns], as uint8 [tiles, slices, block bytes]. It is
// padded to whole blocks of 16 rows by 128 columns, whose spare weights are zero. A weight is an
// unsigned code, which the scale of its group of 32 columns turns into a value: see `Scaling`.
//
// A block is in the order in which a warp reads it for the tensor cores: lane 4 r + g has group g
// of the two rows r and r + 8. It has up to four sections, with no gaps.
//
// 1. The codes' low four bits, as bytes [2 halves of a group, 8 rows, 4 groups, 16 columns], with
//    row r in the lower nibble and row r + 8 in the upper. So a lane has eight words, and byte j of
//    its word i is column 4 i + j. With 8 bits, these bytes are the whole codes of row r.
// 2. With 8 bits, the codes of row r + 8, likewise. With 4 + h bits, the codes' high bits, as words
//    [8 rows, 4 groups, 2 h]. Shifted right by h * i % 4, a lane's word h * i / 4 has the high bits
//    for its word i of section 1, at the bottom of each nibble.
// 3. For each lane, four bytes of its group's scales.
// 4. What else the `Scaling` needs.
#pragma once

#include <cstdint>

#include <tenslet/weight_format.hpp>

namespace tenslet::ir::quantized {

inline constexpr std::int64_t tile_rows = 16;
inline constexpr std::int64_t slice_columns = 128;
inline constexpr std::int64_t group_columns = 32;

/// A weight's value, then sections 3 and 4. An axis of 2 rows is r and r + 8.
enum class Scaling : std::uint8_t {
  /// scale * (code - 2^(bits - 1)). f16 scales [8 rows, 4 groups, 2 rows].
  symmetric,
  /// scale * code + offset. Those scales, then f16 offsets of the same shape.
  offset,
  /// scale * (code - zero point). Those scales, then uint8 zero points of the same shape.
  zero_point,
  /// (d * scale) * code - (dmin * min). uint8 [8 rows, 4 groups, 2 rows, scale or min], then f16
  /// [8 rows, 2 rows, d or dmin].
  two_level,
  /// (d * scale) * (code - 2^(bits - 1)), with a scale for each 16 columns. int8 scales [8 rows,
  /// 4 groups, 2 rows, 2 halves of a group], then f16 d [8 rows, 2 rows].
  two_level_symmetric,
};

struct Layout {
  int bits;
  Scaling scaling;

  /// Where sections 2, 3 and 4 start.
  static constexpr std::int64_t high_bits_at = tile_rows * slice_columns / 2;
  constexpr std::int64_t scales_at() const { return tile_rows * slice_columns / 8 * bits; }
  constexpr std::int64_t extras_at() const { return scales_at() + 128; }

  constexpr std::int64_t block_bytes() const {
    if (scaling == Scaling::symmetric) return extras_at();
    if (scaling == Scaling::offset) return extras_at() + 128;
    return extras_at() + (scaling == Scaling::two_level_symmetric ? 32 : 64);
  }
};

constexpr Layout layout_of(WeightFormat format) {
  switch (format) {
    case WeightFormat::q4_0:
      return {4, Scaling::symmetric};
    case WeightFormat::q4_1:
      return {4, Scaling::offset};
    case WeightFormat::q5_0:
      return {5, Scaling::symmetric};
    case WeightFormat::q5_1:
      return {5, Scaling::offset};
    case WeightFormat::q8_0:
      return {8, Scaling::symmetric};
    case WeightFormat::q4_k:
      return {4, Scaling::two_level};
    case WeightFormat::q5_k:
      return {5, Scaling::two_level};
    case WeightFormat::q6_k:
      return {6, Scaling::two_level_symmetric};
    case WeightFormat::uint4:
      break;
  }
  return {4, Scaling::zero_point};
}

}  // namespace tenslet::ir::quantized
