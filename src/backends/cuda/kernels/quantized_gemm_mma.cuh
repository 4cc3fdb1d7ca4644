// A product with quantized weights by mma.sync, for sm_80 and later, in the manner of Marlin. A
// block has `layers` of warps, each with a range of k and a cp.async pipeline of its own, whose
// stage is one slice. A warp fetches and unpacks its own `warp_tiles` tiles of weights, and
// multiplies them by all of the block's rows of x, which its layer fetches together.
//
// Requires x of f16 or bf16, with 16-byte aligned rows.
#pragma once

#include "quantized_gemm.cuh"
#include "warp_mma.cuh"

namespace tenslet::quantized {

template <class Config>
struct GemmMma {
  using T = typename Config::ElementA;
  using Format = typename Config::Format;
  using Parameters = Problem<Config>;
  static constexpr int tile_m = Config::tile_m;
  static constexpr int warp_tiles = Config::warp_tiles;
  static constexpr int layers = Config::layers;
  static constexpr int stages = Config::stages;
  static constexpr int layer_warps = Config::tile_n / tile_rows / warp_tiles;
  static constexpr int layer_threads = layer_warps * warp_size;

  // A stage has x, then the blocks of weights.
  static constexpr int row_bytes = slice_columns * sizeof(T);
  static constexpr int x_bytes = tile_m * row_bytes;
  static constexpr int warp_bytes = warp_tiles * Format::block_bytes;
  static constexpr int stage_bytes = x_bytes + layer_warps * warp_bytes;
  static_assert(layers * stages * stage_bytes <= Config::shared_bytes);

  TS_DEVICE static void run(const Parameters& problem) {
    const int layer = warp_index() / layer_warps;
    const int warp = warp_index() % layer_warps;
    const Work<Config, layers> work(problem, layer);
    const u32 ring = shared_base() + layer * stages * stage_bytes;
    Fetcher fetcher(problem, work, warp);

    const int early = min(work.slices, stages - 1);
    const auto start_weights = [&] {
#pragma unroll 1
      for (int step = 0; step < early; ++step) fetcher.next_weights(ring + step * stage_bytes);
    };
    if (problem.weights_are_ready) start_weights();
    grid_dependency_wait();
    launch_dependents();
#pragma unroll 1
    for (int step = 0; step < stages - 1; ++step) {
      if (step < early) {
        if (!problem.weights_are_ready) fetcher.next_weights(ring + step * stage_bytes);
        fetcher.next_x(ring + step * stage_bytes);
      }
      cp_async_commit();
    }

    const u32 own_x = kept(x_offset(lane_index() / 4, lane_index() % 4 * 4));
    Sums sums = {};
    u32 stage = ring;
    u32 free_stage = ring + (stages - 1) * stage_bytes;
#pragma unroll 1
    for (int left = work.slices; left > 0; --left) {
      cp_async_wait<stages - 2>();
      synchronize(layer);
      if (left >= stages) {
        fetcher.next_weights(free_stage);
        fetcher.next_x(free_stage);
      }
      cp_async_commit();
      multiply(sums, stage, warp, own_x);
      free_stage = stage;
      stage = stage == ring + (stages - 1) * stage_bytes ? ring : stage + stage_bytes;
    }

    using Shared = SharedSums<Config, layers * layer_threads, layers>;
    Shared::synchronize();
#pragma unroll
    for (int tile = 0; tile < warp_tiles; ++tile) {
      Shared::put(sums[tile], layer, warp * warp_tiles + tile);
    }
    Shared::finish(problem, work.place);
  }

 private:
  using Sums = float[warp_tiles][tile_m / 2];

  /// The same value, which ptxas then keeps in a register. It would otherwise work out every
  /// address again in each step, from the thread's index.
  TS_DEVICE static u32 kept(u32 value) { return __shfl_sync(all_lanes, value, lane_index()); }

  /// Where 16 bytes of x lie in a stage. The swizzle keeps both the copies of a row, and the reads
  /// of two rows' four groups, off one another's banks.
  TS_DEVICE static u32 x_offset(u32 row, u32 piece) {
    return row * row_bytes + (piece ^ piece / 8 ^ row % 2 * 2) * 16;
  }

  TS_DEVICE static void synchronize(int layer) {
    static_for<layers>([&](auto index) {
      if (layers > 1 && layer != index) return;
      asm volatile("bar.sync %0, %1;" ::"n"(2 + index.value), "n"(layer_threads) : "memory");
    });
  }

  /// One thread's share of the copies, slice after slice.
  class Fetcher {
   public:
    TS_DEVICE Fetcher(const Parameters& problem, const Work<Config, layers>& work, int warp) {
#pragma unroll
      for (int tile = 0; tile < warp_tiles; ++tile) {
        weights_[tile] = work.weights(problem, warp * warp_tiles + tile) + lane_index() * 16;
      }
      weights_to_ = kept(x_bytes + warp * warp_bytes + lane_index() * 16);

      const int row = static_cast<int>(threadIdx.x % layer_threads / row_pieces);
      const int piece = static_cast<int>(threadIdx.x % row_pieces);
      const int column = work.first_slice * slice_columns + piece * 8;
      const Matrix& x = problem.operands.a;
      x_ = x.of<T>({}) + (work.place.row + row) * x.row_stride + column;
      x_pitch_ = pass_rows * x.row_stride;
      x_to_ = kept(x_offset(row, piece));
      rows_left_ = static_cast<int>(kept(min(problem.sizes.m - work.place.row, tile_m) - row));
      columns_left_ = problem.sizes.k - column;
    }

    TS_DEVICE void next_weights(u32 stage) {
#pragma unroll
      for (int tile = 0; tile < warp_tiles; ++tile) {
#pragma unroll
        for (int at = 0; at < Format::block_bytes; at += warp_size * 16) {
          if (at + lane_index() * 16 >= Format::block_bytes) continue;
          cp_async(stage + weights_to_ + tile * Format::block_bytes + at, weights_[tile] + at);
        }
        weights_[tile] += Format::block_bytes;
      }
    }

    /// Columns past the edge become zeros. Rows past it are left as they are, since they reach only
    /// sums that are never stored.
    TS_DEVICE void next_x(u32 stage) {
#pragma unroll
      for (int pass = 0; pass < ceil_div(tile_m, pass_rows); ++pass) {
        if (pass * pass_rows >= rows_left_) continue;
        cp_async(stage + x_to_ + pass * pass_rows * row_bytes, x_ + pass * x_pitch_,
                 columns_left_ > 0);
      }
      x_ += slice_columns;
      columns_left_ -= slice_columns;
    }

   private:
    static constexpr int row_pieces = row_bytes / 16;
    static constexpr int pass_rows = layer_threads / row_pieces;

    const u8* weights_[warp_tiles];
    u32 weights_to_;
    const T* x_;
    i64 x_pitch_;
    u32 x_to_;
    int rows_left_;
    int columns_left_;
  };

  /// A lane's B is its own group's columns of one row in every eight of x, from `own` on.
  TS_DEVICE static void multiply(Sums& sums, u32 stage, int warp, u32 own) {
    const u8* x = shared_pointer(stage);
    const u8* weights = x + x_bytes + warp * warp_bytes;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Vector<u32, 4> b[tile_m / 8][2];
#pragma unroll
      for (int at = 0; at < tile_m / 4; ++at) {
        const u32 piece = own ^ (2 * half + at % 2) * 16;
        b[at / 2][at % 2] = load<Vector<u32, 4>>(x + piece + at / 2 * 8 * row_bytes);
      }
#pragma unroll
      for (int tile = 0; tile < warp_tiles; ++tile) {
        const Unpacker<T, Format> unpacker(weights + tile * Format::block_bytes, half);
#pragma unroll
        for (int word = 0; word < half_words; ++word) {
          u32 a[4];
          unpacker.unpack(a, word);
#pragma unroll
          for (int eight = 0; eight < tile_m / 8; ++eight) {
            mma_sync<T>(&sums[tile][4 * eight], a, &b[eight][word / 2][word % 2 * 2]);
          }
        }
      }
    }
  }
};

}  // namespace tenslet::quantized
