// A product of a few rows with quantized weights, in exact f32 and without tensor cores. A block
// takes one tile of weights, and each of its warps a range of k. Half a warp goes along a slice,
// and a lane has eight columns of eight rows, so that each value of x that it reads serves them
// all.
//
// Takes x of any float type, with 16-byte aligned rows.
#pragma once

#include "quantized_gemm.cuh"

namespace tenslet::quantized {

template <class Config>
struct GemmSimt {
  using T = typename Config::ElementA;
  using Format = typename Config::Format;
  using Parameters = Problem<Config>;
  static constexpr int tile_m = Config::tile_m;
  static constexpr int layers = Config::layers;
  static_assert(Config::tile_n == tile_rows);

  TS_DEVICE static void run(const Parameters& problem) {
    const int layer = warp_index();
    const Work<Config, layers> work(problem, layer);
    const u8* block = work.weights(problem, 0);
    // Rows past the edge repeat the last one, and are never stored.
    const T* x[tile_m];
#pragma unroll
    for (int row = 0; row < tile_m; ++row) {
      const Matrix& matrix = problem.operands.a;
      x[row] =
          matrix.of<T>({}) + min(work.place.row + row, problem.sizes.m - 1) * matrix.row_stride;
    }
    grid_dependency_wait();
    launch_dependents();

    Sums sums = {};
    const int end = min((work.first_slice + work.slices) * slice_columns, problem.sizes.k);
#pragma unroll(tile_m == 1 ? 2 : 1)
    for (int column = work.first_slice * slice_columns + own_column(); column < end;
         column += slice_columns, block += Format::block_bytes) {
      add_slice(sums, block, x, column);
    }

    using Shared = SharedSums<Config, layers * warp_size, layers>;
#pragma unroll
    for (int row = 0; row < tile_m; ++row) {
      const float sum = sum_over_lanes(sums[row]);
      const int own = lane_index() % row_lanes / 2;
      if (lane_index() % 2 == 0) Shared::at(layer, row, first_row() + own / 2 + own % 2 * 8) = sum;
    }
    Shared::finish(problem, work.place);
  }

 private:
  static constexpr int width = 8;
  static constexpr int row_lanes = slice_columns / width;
  /// Four pairs of rows r and r + 8.
  static constexpr int lane_rows = 8;
  using Sums = float[tile_m][lane_rows];

  TS_DEVICE static int own_column() { return lane_index() % row_lanes * width; }
  TS_DEVICE static int first_row() { return lane_index() / row_lanes * lane_rows / 2; }

  TS_DEVICE static void add_slice(Sums& sums, const u8* block, const T* const (&x)[tile_m],
                                  int column) {
    const int first = own_column() % group_columns / word_columns;
    float weights[lane_rows][width];
#pragma unroll
    for (int row = 0; row < lane_rows; ++row) {
      const int owner = 4 * (first_row() + row / 2) + own_column() / group_columns;
      const Codes<Format, width / word_columns> codes(block, owner, first);
      const Group group = Scales<Format>(block, owner).group(row % 2, first / half_words);
#pragma unroll
      for (int at = 0; at < width; ++at) {
        const u32 word = codes.word(row % 2, at / word_columns);
        weights[row][at] = Scales<Format>::weight(group, word, at % word_columns);
      }
    }
#pragma unroll
    for (int row = 0; row < tile_m; ++row) {
      const auto values = *reinterpret_cast<const Vector<T, width>*>(x[row] + column);
#pragma unroll
      for (int at = 0; at < width * lane_rows; ++at) {
        float& sum = sums[row][at % lane_rows];
        sum = fmaf(weights[at % lane_rows][at / lane_rows], to_float(values[at / lane_rows]), sum);
      }
    }
  }

  /// Lanes trade half of their rows three times, which leaves lanes 2 i and 2 i + 1 with row i.
  TS_DEVICE static float sum_over_lanes(float (&sums)[lane_rows]) {
#pragma unroll
    for (int half = lane_rows / 2; half > 0; half /= 2) {
      const bool keeps_upper = (lane_index() & 2 * half) != 0;
#pragma unroll
      for (int at = 0; at < half; ++at) {
        const float lower = sums[at];
        const float upper = sums[at + half];
        sums[at] = (keeps_upper ? upper : lower) +
                   __shfl_xor_sync(all_lanes, keeps_upper ? lower : upper, 2 * half);
      }
    }
    return sums[0] + __shfl_xor_sync(all_lanes, sums[0], 1);
  }
};

}  // namespace tenslet::quantized
