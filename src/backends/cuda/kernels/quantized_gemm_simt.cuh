// A product of a few rows with quantized weights, in exact f32 and without tensor cores. A block
// takes one tile of weights, and each of its warps a range of k. A lane reads its group of each
// slice straight into registers, and x through L1.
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
    const int lane = lane_index();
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

    float sums[tile_m][2] = {};
    const int end = min((work.first_slice + work.slices) * slice_columns, problem.sizes.k);
#pragma unroll 1
    for (int column = work.first_slice * slice_columns + lane % 4 * group_columns; column < end;
         column += slice_columns, block += Format::block_bytes) {
      add_group(sums, block, x, column);
    }

    using Shared = SharedSums<Config, layers * warp_size, layers>;
#pragma unroll
    for (int at = 0; at < 2 * tile_m; ++at) {
      float sum = sums[at / 2][at % 2];
      sum += __shfl_xor_sync(all_lanes, sum, 1);
      sum += __shfl_xor_sync(all_lanes, sum, 2);
      if (lane % 4 == 0) Shared::at(layer, at / 2, lane / 4 + at % 2 * 8) = sum;
    }
    Shared::finish(problem, work.place);
  }

 private:
  TS_DEVICE static void add_group(float (&sums)[tile_m][2], const u8* block,
                                  const T* const (&x)[tile_m], int column) {
    constexpr int width = 16 / sizeof(T);
    const Codes<Format> codes(block, lane_index());
    const Scales<Format> scales(block, lane_index());
#pragma unroll
    for (int first = 0; first < group_columns; first += width) {
      float weights[width][2];
#pragma unroll
      for (int at = 0; at < 2 * width; ++at) {
        const int index = first + at / 2;
        weights[at / 2][at % 2] =
            scales.weight(scales.group(at % 2, index / (group_columns / 2)),
                          codes.word(at % 2, index / word_columns), index % word_columns);
      }
#pragma unroll
      for (int row = 0; row < tile_m; ++row) {
        const auto values = *reinterpret_cast<const Vector<T, width>*>(x[row] + column + first);
#pragma unroll
        for (int at = 0; at < 2 * width; ++at) {
          float& sum = sums[row][at % 2];
          sum = fmaf(weights[at / 2][at % 2], to_float(values[at / 2]), sum);
        }
      }
    }
  }
};

}  // namespace tenslet::quantized
