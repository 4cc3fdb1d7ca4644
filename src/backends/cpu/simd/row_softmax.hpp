// The operands of attention's online softmax, where each query has a row of scores.
#pragma once

#include <cstdint>

#include "backends/cpu/simd/routines.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cpu {

/// The products of some queries with a block of keys.
struct RowScores {
  static constexpr std::int64_t max_rows = 64;
  /// Rows are padded to a multiple of this, which every microkernel's unit of depth divides.
  static constexpr std::int64_t key_unit = 2 * max_lanes;

  float* data;
  std::int64_t pitch;
  std::int64_t rows;
  std::int64_t keys;
  float scale;
  Scores::Mask mask_kind;
  /// Its rows are padded to whole vectors.
  const Word* mask;
  std::int64_t mask_pitch;
  /// Row i sees the block's key j only if j <= i + diagonal.
  std::int64_t diagonal;
  /// Whether this is the first block, before which the state holds nothing.
  bool is_first;

  std::int64_t padded_keys() const { return round_up(keys, key_unit); }
};

/// As `OnlineSoftmax`, but with a row of the output for each query, padded to whole vectors.
struct RowSoftmax {
  std::int64_t value_dim;
  float* largest;
  float* total;
  float* output;
  std::int64_t pitch;
};

}  // namespace tenslet::cpu
