// A product with quantized weights by wgmma, for more rows than mma.sync can multiply as fast as
// memory gives the weights. One thread has TMA fill a ring whose stage is one slice. In the two
// consumer warpgroups, each warp unpacks `warp_tiles` tiles into registers, while the tensor cores
// multiply the last ones.
//
// wgmma reads B from shared memory in the order of k. So x must come in the order of an `Unpacker`:
// each slice's pairs of columns transposed from [4 groups, 16] to [16, 4 groups].
#pragma once

#include "quantized_gemm.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

namespace tenslet::quantized {

template <class Config>
struct GemmSm90 {
  using T = typename Config::ElementA;
  using Format = typename Config::Format;
  static constexpr int warp_tiles = Config::warp_tiles;
  static constexpr int tiles = Config::tile_n / tile_rows;
  static constexpr int consumer_warps = tiles / warp_tiles;

  using TileX = OperandTile<T, Config::tile_m, slice_columns, true>;
  static constexpr int copied_bytes = TileX::bytes + tiles * Format::block_bytes;
  using Ring = Pipeline<Config::stages, ceil_div(copied_bytes, 1024) * 1024>;
  static constexpr int barriers_at = Config::shared_bytes - Ring::barrier_bytes;
  static_assert(Ring::buffer_bytes <= barriers_at);

  struct Parameters {
    TensorMap<2> x;
    Problem<Config> problem;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const int warp = warp_index();
    Ring ring(shared_base(), shared_base() + barriers_at);
    if (warp == consumer_warps && elect_one()) {
      parameters.x.prefetch_descriptor();
      ring.initialize(consumer_warps);
      Barrier::fence_init();
    }
    __syncthreads();
    specialize_warps<Config>(
        warp, consumer_warps, [&] { produce(parameters, ring); },
        [&] { consume(parameters.problem, ring, warp); });
  }

 private:
  TS_DEVICE static void produce(const Parameters& parameters, Ring& ring) {
    const Problem<Config>& problem = parameters.problem;
    const Work<Config, 1> work(problem, 0);
    const auto fetch_weights = [&](const Ring& at, int step) {
      const Barrier filled = at.acquire(copied_bytes);
#pragma unroll 4
      for (int tile = 0; tile < tiles; ++tile) {
        bulk_load(at.buffer() + TileX::bytes + tile * Format::block_bytes,
                  work.weights(problem, tile) + i64{step} * Format::block_bytes,
                  Format::block_bytes, filled);
      }
    };

    const int early = problem.weights_are_ready ? min(Config::stages, work.slices) : 0;
    Ring ahead = ring;
#pragma unroll 1
    for (int step = 0; step < early; ++step, ahead.advance()) fetch_weights(ahead, step);
    grid_dependency_wait();
    launch_dependents();
#pragma unroll 1
    for (int step = 0; step < work.slices; ++step, ring.advance()) {
      if (step >= early) fetch_weights(ring, step);
      load_tile<TileX>(ring.buffer(), parameters.x,
                       {(work.first_slice + step) * slice_columns, work.place.row}, ring.filled());
    }
  }

  /// One group of multiplies stays in flight while the next one's weights are unpacked.
  TS_DEVICE static void consume(const Problem<Config>& problem, Ring& ring, int warp) {
    const Work<Config, 1> work(problem, 0);
    __builtin_assume(work.slices > 0);
    float sums[warp_tiles][Config::tile_m / 2];
    Ring previous = ring;
#pragma unroll 1
    for (int step = 0; step < work.slices; ++step) {
      const Descriptor<TileX> x(ring.buffer());
      const u8* weights =
          shared_pointer(ring.buffer()) + TileX::bytes + warp * warp_tiles * Format::block_bytes;
      ring.wait();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int tile = 0; tile < warp_tiles; ++tile) {
          const Unpacker<T, Format> unpacker(weights + tile * Format::block_bytes, half);
          u32 a[half_words][4];
#pragma unroll
          for (int word = 0; word < half_words; ++word) unpacker.unpack(a[word], word);
          wgmma_fence();
#pragma unroll
          for (int word = 0; word < half_words; ++word) {
            const int k = (half * half_words + word) * TileX::instruction_depth;
            Config::Wgmma::multiply(sums[tile], a[word], x.at(0, k), step > 0 || k > 0);
          }
          wgmma_commit();
          wgmma_wait<1>();
          // `release` would take a branch here, for which ptxas serializes the multiplies.
          if (half == 0 && tile == 0 && step > 0 && lane_index() == 0) previous.release_by_thread();
        }
      }
      previous = ring;
      ring.advance();
    }
    wgmma_wait<0>();

    using Shared = SharedSums<Config, consumer_warps * warp_size, 1>;
    Shared::synchronize();
#pragma unroll
    for (int tile = 0; tile < warp_tiles; ++tile) {
      fence_operand(sums[tile]);
      Shared::put(sums[tile], 0, warp * warp_tiles + tile);
    }
    grid_dependency_wait();
    Shared::finish(problem, work.place);
  }
};

}  // namespace tenslet::quantized
