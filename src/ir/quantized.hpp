// The layout of a matrix [rows, columns] of 4-bit weights, as uint8 [tiles, slices, block_bytes].
// It is padded with zeros to whole blocks of 16 rows by 128 columns. A weight is (code - 8) *
// scale.
//
// A block is in the order in which a warp's lanes read it for the tensor cores. Its codes come
// first, as bytes [2 halves of a group, 8 rows, 4 groups, 16 columns], with row r in the lower four
// bits and row r + 8 in the upper. Its float16 scales follow, as [8 rows, 4 groups, 2], likewise
// for rows r and r + 8.
#pragma once

#include <cstdint>

namespace tenslet::ir::int4 {

inline constexpr std::int64_t tile_rows = 16;
inline constexpr std::int64_t slice_columns = 128;
inline constexpr std::int64_t group_columns = 32;
inline constexpr std::int64_t code_bytes = tile_rows * slice_columns / 2;
inline constexpr std::int64_t block_bytes =
    code_bytes + tile_rows * slice_columns / group_columns * 2;
inline constexpr float zero_point = 8;

}  // namespace tenslet::ir::int4
