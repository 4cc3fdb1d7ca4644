// A thread's part of a product in exact f32 arithmetic, which it holds in squares of 4 x 4.
#pragma once

#include "tile.cuh"

namespace tenslet {

using Quad = Vector<float, 4>;

/// A warp is 4 threads down by 8 across, so that its reads of one k are 64 and 128 adjacent bytes.
template <int thread_m, int thread_n>
struct SimtFragment {
  static constexpr int rows = thread_m;
  static constexpr int groups = thread_n / 4;
  static constexpr int width = 4;
  static constexpr int warp_m = 4 * thread_m;
  static constexpr int warp_n = 8 * thread_n;
  using Sums = float[thread_m][thread_n];

  TS_DEVICE static int first_row() { return (lane_index() / 16 * 2 + lane_index() % 2) * 4; }
  TS_DEVICE static int first_column() { return lane_index() / 2 % 8 * 4; }
  TS_DEVICE static constexpr int row_offset(int row) { return row / 4 * 16 + row % 4; }
  TS_DEVICE static constexpr int column_offset(int group) { return 32 * group; }
  TS_DEVICE static const float* at(const Sums& sums, int row, int group) {
    return &sums[row][4 * group];
  }
};

/// Where a column of b lies in shared memory. Sums and b both move in quads of aligned registers,
/// so in their own order each multiply would read both from one bank of the register file.
TS_DEVICE constexpr int exchanged(int column) { return column ^ 1; }

/// A thread's values of a and b at one k. In shared memory its quads of a start 16 floats apart,
/// and those of b `b_spacing`.
template <int rows, int columns, int b_spacing>
class OuterProduct {
 public:
  TS_DEVICE void read(const float* a, const float* b) {
#pragma unroll
    for (int at = 0; at < rows / 4; ++at) a_[at] = reinterpret_cast<const Quad&>(a[16 * at]);
#pragma unroll
    for (int at = 0; at < columns / 4; ++at) {
      b_[at] = reinterpret_cast<const Quad&>(b[b_spacing * at]);
    }
  }

  /// Goes to and fro, so that each multiply shares an operand with the last, which the register
  /// file then need not deliver again.
  TS_DEVICE void add_to(float (&sums)[rows][columns]) const {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int step = 0; step < columns; ++step) {
        const int j = i % 2 == 0 ? step : columns - 1 - step;
        sums[i][j] = fmaf(a_[i / 4][i % 4], b_[j / 4][exchanged(j % 4)], sums[i][j]);
      }
    }
  }

 private:
  Quad a_[rows / 4];
  Quad b_[columns / 4];
};

/// Hides which bits of an offset are clear. The compiler would add constants to it by OR, and then
/// take two instructions for each address where an immediate does.
TS_DEVICE int opaque(int offset) {
  asm("" : "+r"(offset));
  return offset;
}

TS_DEVICE Quad quad_of(const float* values) { return {values[0], values[1], values[2], values[3]}; }

}  // namespace tenslet
