// GEMV, and GEMM for a few rows, whose cost is that of reading b once. A block takes tile_m rows by
// tile_n columns, and its threads divide k among themselves, read b straight into registers, and
// add their sums at the end in a fixed order. The arithmetic is exact f32.
//
// Takes operands of any float type and any strides. b is read in vectors of `vector_width` elements
// along its faster axis, and a vector longer than one is adjacent, aligned, and wholly inside or
// outside. If b is k-major, the same goes for a.
#pragma once

#include "epilogue.cuh"
#include "gemm_operands.cuh"
#include "tile.cuh"

namespace tenslet {

template <class Config>
struct GemmSkinny {
  using A = typename Config::ElementA;
  using B = typename Config::ElementB;
  static constexpr int tile_m = Config::tile_m;
  static constexpr int tile_n = Config::tile_n;
  static constexpr int threads = Config::threads;
  static constexpr int warps = threads / warp_size;
  static constexpr bool k_major = Config::b_k_major;
  static constexpr int vector_width = Config::vector_width;
  using Chunk = Vector<B, vector_width>;

  // Each thread has `columns` columns. Neighbouring lanes go along b's faster axis.
  static constexpr int columns = k_major ? tile_n : vector_width;
  static constexpr int lanes_across = tile_n / columns;
  static constexpr int depth = k_major ? vector_width : 1;
  static_assert(lanes_across <= warp_size && tile_m * tile_n <= threads);

  /// In the end a thread has one element.
  struct Fragment {
    static constexpr int rows = 1;
    static constexpr int groups = 1;
    static constexpr int width = 1;
    using Sums = float;

    TS_DEVICE static constexpr int row_offset(int) { return 0; }
    TS_DEVICE static constexpr int column_offset(int) { return 0; }
    TS_DEVICE static const float* at(const Sums& sum, int, int) { return &sum; }
  };

  struct Parameters {
    GemmSizes sizes;
    GemmOperands<Config> operands;
    EpilogueParameters<Config> epilogue;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    __shared__ float warp_sums[warps][tile_m * tile_n];
    const int thread = static_cast<int>(threadIdx.x);
    const TilePlace place =
        parameters.sizes.template place<tile_m, tile_n, Config::batch_rank>(blockIdx.x);
    const int first_column = thread % lanes_across * columns;

    grid_dependency_wait();
    launch_dependents();
    float sums[tile_m][columns] = {};
    accumulate(sums, parameters, {place.row, place.column + first_column, place.batch});

#pragma unroll
    for (int row = 0; row < tile_m; ++row) {
#pragma unroll
      for (int column = 0; column < columns; ++column) {
        float sum = sums[row][column];
#pragma unroll
        for (int distance = lanes_across; distance < warp_size; distance *= 2) {
          sum += __shfl_xor_sync(all_lanes, sum, distance);
        }
        if (lane_index() < lanes_across) {
          warp_sums[thread / warp_size][row * tile_n + first_column + column] = sum;
        }
      }
    }
    __syncthreads();

    if (thread >= tile_m * tile_n) return;
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < warps; ++warp) sum += warp_sums[warp][thread];
    Epilogue<Config, Fragment>(
        parameters.epilogue, parameters.sizes,
        {place.row + thread / tile_n, place.column + thread % tile_n, place.batch})
        .run(sum);
  }

 private:
  /// Rows and columns past the edge repeat the last one, and are never stored.
  TS_DEVICE static void accumulate(float (&sums)[tile_m][columns], const Parameters& parameters,
                                   const TilePlace& place) {
    const GemmSizes& sizes = parameters.sizes;
    const GemmOperands<Config>& operands = parameters.operands;
    constexpr int b_chunks = k_major ? columns : 1;
    const A* a[tile_m];
    const B* b[b_chunks];
#pragma unroll
    for (int row = 0; row < tile_m; ++row) {
      a[row] = operands.a.template of<A>(place.batch) +
               min(place.row + row, sizes.m - 1) * operands.a.row_stride;
    }
#pragma unroll
    for (int vector = 0; vector < b_chunks; ++vector) {
      b[vector] = operands.b.template of<B>(place.batch) +
                  min(place.column + vector, sizes.n - columns / b_chunks) * operands.b.row_stride;
    }

    constexpr int k_step = threads / lanes_across * depth;
#pragma unroll(k_major ? 2 : 8)
    for (int k = static_cast<int>(threadIdx.x) / lanes_across * depth; k < sizes.k; k += k_step) {
      Chunk b_values[b_chunks];
#pragma unroll
      for (int vector = 0; vector < b_chunks; ++vector) {
        b_values[vector] =
            *reinterpret_cast<const Chunk*>(b[vector] + k * operands.b.column_stride);
      }
#pragma unroll
      for (int row = 0; row < tile_m; ++row) {
        const auto a_values =
            *reinterpret_cast<const Vector<A, depth>*>(a[row] + k * operands.a.column_stride);
#pragma unroll
        for (int column = 0; column < columns; ++column) {
#pragma unroll
          for (int at = 0; at < depth; ++at) {
            const B value =
                k_major ? b_values[column % b_chunks][at] : b_values[0][column % vector_width];
            sums[row][column] = fmaf(to_float(a_values[at]), to_float(value), sums[row][column]);
          }
        }
      }
    }
  }
};

}  // namespace tenslet
