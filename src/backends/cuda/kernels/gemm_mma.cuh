// GEMM with mma.sync, for sm_80 and later. A block takes one tile of tile_m x tile_n, and each warp
// warp_m x warp_n of it. All threads copy, with cp.async, `stages` - 1 steps of k ahead.
//
// Requires a and b of f16 or bf16, or k-major ones of FP8 or f32 (as TF32), with 16-byte aligned
// rows.
#pragma once

#include "epilogue.cuh"
#include "gemm_operands.cuh"
#include "warp_mma.cuh"

namespace tenslet {

template <class Config>
struct GemmMma {
  using A = typename Config::ElementA;
  using B = typename Config::ElementB;
  static constexpr int tile_m = Config::tile_m;
  static constexpr int tile_n = Config::tile_n;
  static constexpr int tile_k = Config::tile_k;
  static constexpr int stages = Config::stages;
  static constexpr int warps_down = tile_m / Config::warp_m;
  static constexpr int threads = warps_down * (tile_n / Config::warp_n) * warp_size;

  using TileA = OperandTile<A, tile_m, tile_k, Config::a_k_major>;
  using TileB = OperandTile<B, tile_n, tile_k, Config::b_k_major>;
  using Fragment = TensorCoreFragment<Config::warp_m / 16, 16, Config::warp_n>;
  static constexpr int stage_bytes = TileA::bytes + TileB::bytes;
  static_assert(stages * stage_bytes == Config::shared_bytes);

  struct Parameters {
    GemmSizes sizes;
    GemmOperands<Config> operands;
    EpilogueParameters<Config> epilogue;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const GemmSizes& sizes = parameters.sizes;
    const TilePlace place = sizes.place<tile_m, tile_n, Config::batch_rank>(blockIdx.x);
    const int warp_row = warp_index() % warps_down * Config::warp_m;
    const int warp_column = warp_index() / warps_down * Config::warp_n;
    const FragmentReader<TileA, Side::a> a_reader(warp_row);
    const FragmentReader<TileB, Side::b> b_reader(warp_column);

    const auto copy_stage = [&](int stage, int step) {
      if (step < sizes.steps) {
        const u32 to = shared_base() + stage * stage_bytes;
        copy_tile<TileA, threads>(to, parameters.operands.a_lines(sizes, place, step));
        copy_tile<TileB, threads>(to + TileA::bytes,
                                  parameters.operands.b_lines(sizes, place, step));
      }
      end_copies();
    };

    await_predecessor();
    release_successor();
#pragma unroll 1
    for (int stage = 0; stage < stages - 1; ++stage) copy_stage(stage, stage);

    typename Fragment::Sums sums = {};
    int stage = 0;
    int free_stage = stages - 1;
#pragma unroll 1
    for (int step = 0; step < sizes.steps; ++step) {
      wait_for_copies<stages - 2>();
      __syncthreads();
      copy_stage(free_stage, step + stages - 1);
      const u32 from = shared_base() + stage * stage_bytes;
      multiply_tiles<tile_k>(sums, a_reader, from, b_reader, from + TileA::bytes);
      free_stage = stage;
      stage = stage + 1 == stages ? 0 : stage + 1;
    }

    Epilogue<Config, Fragment>(parameters.epilogue, sizes,
                               {place.row + warp_row + Fragment::first_row(),
                                place.column + warp_column + Fragment::first_column(), place.batch})
        .run(sums);
  }
};

}  // namespace tenslet
