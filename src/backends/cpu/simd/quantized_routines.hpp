// The inner loops on quantized weights, as a table for each instruction set and format. They work
// on the blocks of ir/quantized.hpp, one tile of rows at a time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tenslet::cpu {

/// Consecutive blocks of one tile.
struct Blocks {
  const std::byte* data;
  std::int64_t count;
};

/// c [rows, tile_rows] = a times the transpose of b, for an a of few rows.
struct TileProduct {
  std::int64_t rows;
  std::int64_t terms;
  /// Rows that `prepare` wrote, one after another.
  const std::byte* a;
  Blocks b;
  float* c;
  std::int64_t c_pitch;
};

struct FewRowRoutines {
  /// Quantizes whole slices of one row of activations, into the form that `multiply` takes. The row
  /// becomes a sum of terms, each of which takes `prepared_bytes` for each slice.
  void (*prepare)(const float* row, std::int64_t slices, std::int64_t terms, std::byte* to);
  std::int64_t prepared_bytes;
  void (*multiply)(const TileProduct& product);
};

struct QuantizedRoutines {
  /// Writes the values of rows [first, last) of the tile, `pitch` floats apart.
  void (*unpack)(Blocks blocks, std::int64_t first, std::int64_t last, float* to,
                 std::int64_t pitch);
  /// Each term keeps 15 more bits of the largest of every 8 activations.
  FewRowRoutines few_rows;
};

}  // namespace tenslet::cpu
