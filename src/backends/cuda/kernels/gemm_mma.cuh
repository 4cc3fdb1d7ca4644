// GEMM with mma.sync, for sm_80 and later. A block takes one tile of tile_m x tile_n, and each warp
// warp_m x warp_n of it. All threads copy, with cp.async, `stages` - 1 steps of k ahead, and
// each warp reads its operands into registers one instruction's depth ahead.
//
// Requires a and b of f16 or bf16, or k-major ones of FP8 or f32 (as TF32), with 16-byte aligned
// rows.
#pragma once

#include "epilogue_vectorized.cuh"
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
  using Sums = typename Fragment::Sums;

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
    const Readers readers{FragmentReader<TileA, Side::a>(warp_row),
                          FragmentReader<TileB, Side::b>(warp_column)};
    grid_dependency_wait();
    launch_dependents();

    Sums sums = {};
    multiply(sums, parameters, place, readers);
    finish_warp<Fragment>(sums, parameters.epilogue, sizes,
                          {place.row + warp_row, place.column + warp_column, place.batch});
  }

 private:
  /// A warp's operands for one instruction's depth of k.
  struct Slice {
    u32 a[Config::warp_m / 16][4];
    u32 b[Config::warp_n / 16][4];

    TS_DEVICE void multiply(Sums& sums) const {
#pragma unroll
      for (int pair = 0; pair < Config::warp_n / 16; ++pair) {
        multiply_pair<A, B>(sums, a, b[pair], pair);
      }
    }
  };

  struct Readers {
    FragmentReader<TileA, Side::a> a;
    FragmentReader<TileB, Side::b> b;

    TS_DEVICE void read(Slice& to, int stage, int slice) const {
      const int k = slice * TileA::instruction_depth;
#pragma unroll
      for (int at = 0; at < Config::warp_m / 16; ++at) a.read(to.a[at], buffer(stage), 16 * at, k);
#pragma unroll
      for (int at = 0; at < Config::warp_n / 16; ++at) {
        b.read(to.b[at], buffer(stage) + TileA::bytes, 16 * at, k);
      }
    }
  };

  TS_DEVICE static u32 buffer(int stage) { return shared_base() + stage * stage_bytes; }

  template <class Tile, class Lines>
  TS_DEVICE static void copy(u32 to, Lines lines, bool is_wanted) {
    if (!is_wanted) lines.length = 0;

    TileCopy<Tile, threads>::template start_clipped<Config::whole_pieces>(to, lines);
  }

  /// The main loop has no branch, so that copies and reads are issued between the multiplies. Its
  /// barrier comes before a step's last slice, whose multiplies then hide the next step's reads.
  TS_DEVICE static void multiply(Sums& sums, const Parameters& parameters, const TilePlace& place,
                                 const Readers& readers) {
    constexpr int slices = tile_k / TileA::instruction_depth;
    static_assert(slices % 2 == 0);
    const GemmSizes& sizes = parameters.sizes;

    const auto copy_a = [&](int stage, int step) {
      copy<TileA>(buffer(stage), parameters.operands.a_lines(sizes, place, step),
                  step < sizes.steps);
    };
    const auto copy_b = [&](int stage, int step) {
      copy<TileB>(buffer(stage) + TileA::bytes, parameters.operands.b_lines(sizes, place, step),
                  step < sizes.steps);
      cp_async_commit();
    };
    const auto await_stage = [] {
      cp_async_wait<stages - 2>();
      __syncthreads();
    };

#pragma unroll 1
    for (int stage = 0; stage < stages - 1; ++stage) {
      copy_a(stage, stage);
      copy_b(stage, stage);
    }
    await_stage();
    Slice held[2];
    readers.read(held[0], 0, 0);

    int stage = 0;
    int free_stage = stages - 1;
#pragma unroll 1
    for (int step = 0; step < sizes.steps; ++step) {
#pragma unroll
      for (int slice = 0; slice < slices; ++slice) {
        if (slice + 1 == slices) {
          await_stage();
          free_stage = stage;
          stage = stage + 1 == stages ? 0 : stage + 1;
        }
        readers.read(held[(slice + 1) % 2], stage, (slice + 1) % slices);
        if (slice == 0) copy_a(free_stage, step + stages - 1);
        if (slice == slices / 2 - 1) copy_b(free_stage, step + stages - 1);
        held[slice % 2].multiply(sums);
      }
    }
    cp_async_wait<0>();
  }
};

}  // namespace tenslet
