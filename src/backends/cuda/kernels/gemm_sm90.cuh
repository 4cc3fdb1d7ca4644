// GEMM on Hopper, in tiles of tile_m x tile_n that step through k 128 bytes at a time.
//
// One thread has TMA fill a ring of stages. One or two consumer warpgroups multiply
// them with wgmma, 64 rows (a slab) at a time. Two either share each tile (cooperative), or
// alternate tiles (ping-pong) so that one's epilogue hides behind the other's multiplies. Blocks
// are persistent.
//
// A cluster serves one of two ends. With `pair`, two blocks take tiles one above the other, and
// each multicasts half of their common b. With `splits`, they share one tile by split-K.
//
// The last `second_steps` along k are those of a second product, which has maps of its own.
//
// Requires a and b of f16 or bf16, or k-major ones of FP8 or f32 (as TF32), with 16-byte aligned
// rows.
#pragma once

#include "epilogue_staged.cuh"
#include "gemm_maps.cuh"
#include "wgmma.cuh"

namespace tenslet {

template <class Config>
struct GemmSm90 {
  static constexpr int tile_m = Config::tile_m;
  static constexpr int tile_n = Config::tile_n;
  static constexpr int tile_k = Config::tile_k;
  static constexpr int consumers = Config::consumers;
  static constexpr int splits = Config::splits;
  static constexpr int multicast = Config::pair ? 2 : 1;
  static constexpr int cluster = multicast * splits;
  static constexpr int pingpong_groups = Config::pingpong ? consumers : 1;
  static constexpr int cooperating = consumers / pingpong_groups;
  static constexpr bool promotes = is_fp8<typename Config::ElementA>;
  static constexpr int slabs = tile_m / 64 / cooperating;
  static constexpr int consumer_warps = consumers * warpgroup_warps;
  static_assert(pingpong_groups == 1 || !promotes);
  static_assert(splits == 1 || Config::staged_count == 0);
  static_assert(splits == 1 || (pingpong_groups == 1 && slabs == 1 && multicast == 1));

  using TileA = OperandTile<typename Config::ElementA, tile_m, tile_k, Config::a_k_major>;
  using TileB = OperandTile<typename Config::ElementB, tile_n, tile_k, Config::b_k_major>;
  using Ring = Pipeline<Config::stages, TileA::bytes + TileB::bytes, multicast>;
  using WarpEpilogue = StagedEpilogue<Config, slabs>;
  using Fragment = typename WarpEpilogue::Fragment;
  using Sums = typename Fragment::Sums;
  static constexpr int warp_slots_bytes = WarpEpilogue::WarpStager::bytes;

  // Shared memory: the ring, each warp's slots or the other splits' sums, then the barriers.
  static constexpr int warp_sums_bytes = 16 * tile_n * sizeof(float);
  static constexpr int partial_buffers = (splits - 1) * consumer_warps / splits;
  static constexpr int scratch_bytes =
      (partial_buffers * warp_sums_bytes) + (consumer_warps * warp_slots_bytes);
  static constexpr int ring_barriers = Ring::buffer_bytes + scratch_bytes;
  static constexpr int warp_barriers = ring_barriers + Ring::barrier_bytes;
  static_assert(warp_barriers + consumer_warps * Barrier::bytes == Config::shared_bytes);

  using Maps = GemmMaps<Config, TileA, TileB>;

  struct Parameters {
    Maps maps[Config::second_steps > 0 ? 2 : 1];
    typename WarpEpilogue::Maps staged;
    /// If so, as weights are, the ring is filled with b while the last kernel still runs.
    u32 b_is_ready;
    GemmSizes sizes;
    GemmOperands<Config> operands;
    EpilogueParameters<Config> epilogue;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const int warp = warp_index();
    Ring ring(shared_base(), shared_base() + ring_barriers);
    if (warp == consumer_warps && elect_one()) {
#pragma unroll
      for (const Maps& maps : parameters.maps) {
        maps.a.prefetch_descriptors(parameters.sizes.m);
        maps.b.prefetch_descriptors(parameters.sizes.n);
      }
      ring.initialize(cooperating * warpgroup_warps);
      if constexpr (Config::staged_inputs > 0 || splits > 1) {
#pragma unroll
        for (int other = 0; other < consumer_warps; ++other) warp_barrier(other).initialize(1);
      }
      Barrier::fence_init();
    }
    __syncthreads();
    if constexpr (cluster > 1) {
      cluster_arrive();
      cluster_wait();
    }

    specialize_warps<Config>(
        warp, consumer_warps, [&] { produce(parameters, ring); },
        [&] { consume(parameters, ring, warp); });

    if constexpr (multicast > 1) {
      // A block must outlive its partner's arrivals. A split's block has waited for all that it is
      // sent.
      __syncwarp();
      cluster_arrive();
      cluster_wait();
    }
  }

 private:
  TS_DEVICE static int rank() { return static_cast<int>(blockIdx.x % cluster); }
  TS_DEVICE static u32 first_tile() { return blockIdx.x / cluster; }
  TS_DEVICE static u32 tile_stride() { return gridDim.x / cluster; }

  TS_DEVICE static Barrier warp_barrier(int warp) {
    return {shared_base() + warp_barriers + warp * Barrier::bytes};
  }

  TS_DEVICE static TilePlace place_of(const GemmSizes& sizes, u32 tile) {
    TilePlace place = sizes.place<multicast * tile_m, tile_n, Config::batch_rank>(tile);
    if constexpr (multicast > 1) place.row += rank() * tile_m;
    return place;
  }

  /// This block's steps along k.
  struct Steps {
    int first;
    int count;

    TS_DEVICE explicit Steps(const GemmSizes& sizes) {
      const int split = splits > 1 ? rank() : 0;
      first = sizes.steps * split / splits;
      count = sizes.steps * (split + 1) / splits - first;
    }
  };

  TS_DEVICE static void load_steps(const typename Maps::Reader& reader, Ring& ring, int first,
                                   int end, int block) {
#pragma unroll 1
    for (int step = first; step < end; ++step, ring.advance()) {
      const Barrier filled = ring.acquire(reader.bytes());
      reader.load_a(ring.buffer(), step, filled);
      reader.load_b(ring.buffer() + TileA::bytes, step, filled, block);
    }
  }

  TS_DEVICE static void produce(const Parameters& parameters, Ring& ring) {
    const Steps steps(parameters.sizes);
    u32 tile = first_tile();
    typename Maps::Reader reader{parameters.maps[0], parameters.operands, parameters.sizes,
                                 place_of(parameters.sizes, tile)};

    const int block = multicast > 1 ? rank() : 0;

    // The steps from `middle` on are the second product's.
    const int end = steps.first + steps.count;
    const int second_start = parameters.sizes.steps - Config::second_steps;
    const int middle = Config::second_steps > 0 ? min(max(second_start, steps.first), end) : end;

    const int early = parameters.b_is_ready ? min(Config::stages, middle - steps.first) : 0;
    Ring ahead = ring;
#pragma unroll 1
    for (int step = steps.first; step < steps.first + early; ++step, ahead.advance()) {
      const Barrier filled = ahead.acquire(reader.bytes());
      reader.load_b(ahead.buffer() + TileA::bytes, step, filled, block);
    }
    grid_dependency_wait();
    launch_dependents();
#pragma unroll 1
    for (int step = steps.first; step < steps.first + early; ++step, ring.advance()) {
      reader.load_a(ring.buffer(), step, ring.filled());
    }

    for (int first = steps.first + early;; first = steps.first) {
      load_steps(reader, ring, first, middle, block);
      if constexpr (Config::second_steps > 0) {
        load_steps({parameters.maps[1], parameters.operands, parameters.sizes, reader.place}, ring,
                   middle - second_start, end - second_start, block);
      }
      tile += tile_stride();
      if (tile >= parameters.sizes.tiles) return;
      reader.place = place_of(parameters.sizes, tile);
    }
  }

  TS_DEVICE static void consume(const Parameters& parameters, Ring& ring, int warp) {
    const int warpgroup = warp / warpgroup_warps;
    const int pingpong_index = pingpong_groups > 1 ? warpgroup : 0;
    const int first_slab_row = pingpong_groups > 1 ? 0 : warpgroup * slabs * 64;
    const int steps = Steps(parameters.sizes).count;
    const bool finishes = splits == 1 || warp % splits == rank();
    const PingPong<pingpong_groups> tensor_cores(pingpong_index);
    WarpEpilogue warp_epilogue(parameters.staged, parameters.epilogue,
                               shared_base() + Ring::buffer_bytes + warp * warp_slots_bytes,
                               warp_barrier(warp));
    if constexpr (pingpong_groups > 1) ring.skip(pingpong_index * steps);

    for (u32 tile = first_tile() + pingpong_index * tile_stride(); tile < parameters.sizes.tiles;
         tile += pingpong_groups * tile_stride()) {
      TilePlace place = place_of(parameters.sizes, tile);
      place.row += first_slab_row + warp % warpgroup_warps * 16;
      Epilogue<Config, Fragment> epilogue(parameters.epilogue, parameters.sizes,
                                          {place.row + Fragment::first_row(),
                                           place.column + Fragment::first_column(), place.batch});
      grid_dependency_wait();
      if (finishes) warp_epilogue.prepare(epilogue, place);

      Sums sums;
      if constexpr (promotes) {
        multiply_and_promote(sums, ring, first_slab_row, steps);
      } else {
        multiply(sums, ring, tensor_cores, first_slab_row, steps);
      }
      if constexpr (pingpong_groups > 1) ring.skip((pingpong_groups - 1) * steps);
      if constexpr (splits > 1) combine_splits(sums[0], warp);
      if (finishes) warp_epilogue.finish(epilogue, place, sums, parameters.sizes.n);
    }
  }

  /// The main loop. One group of multiplies stays in flight while the next is issued.
  TS_DEVICE static void multiply(Sums& sums, Ring& ring,
                                 const PingPong<pingpong_groups>& tensor_cores, int first_slab_row,
                                 int steps) {
    // Otherwise the compiler may copy the sums within the loop, and wait for each group to do so.
    __builtin_assume(steps > 0);
    Ring previous = ring;
    tensor_cores.take();
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Descriptor<TileA> a(ring.buffer(), first_slab_row);
      const Descriptor<TileB> b(ring.buffer() + TileA::bytes);
      ring.wait();
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < tile_k; k += TileA::instruction_depth) {
#pragma unroll
        for (int slab = 0; slab < slabs; ++slab) {
          Config::Wgmma::multiply(sums[slab], a.at(64 * slab, k), b.at(0, k), step > 0 || k > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) previous.release();
      previous = ring;
      ring.advance();
    }
    tensor_cores.pass();
    wgmma_wait<0>();
    previous.release();
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) fence_operand(sums[slab]);
  }

  /// The main loop for FP8. The tensor cores keep only about 14 bits of an FP8 sum, so
  /// each step is summed apart and then added in f32. Warpgroups that share a tile fill one
  /// another's pauses.
  TS_DEVICE static void multiply_and_promote(Sums& sums, Ring& ring, int first_slab_row,
                                             int steps) {
#pragma unroll
    for (int at = 0; at < slabs * tile_n / 2; ++at) sums[at % slabs][at / slabs] = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Descriptor<TileA> a(ring.buffer(), first_slab_row);
      const Descriptor<TileB> b(ring.buffer() + TileA::bytes);
      ring.wait();
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        float part[tile_n / 2];
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < tile_k; k += TileA::instruction_depth) {
          Config::Wgmma::multiply(part, a.at(64 * slab, k), b.at(0, k), k > 0);
        }
        wgmma_commit();
        wgmma_wait<0>();
        fence_operand(part);
        if (slab + 1 == slabs) ring.release();
#pragma unroll
        for (int at = 0; at < tile_n / 2; ++at) sums[slab][at] += part[at];
        fence_operand(sums[slab]);
      }
      ring.advance();
    }
  }

  /// Warp w of every block sends its sums to warp w of block w % splits, which adds them in order.
  TS_DEVICE static void combine_splits(float (&sums)[tile_n / 2], int warp) {
    const int owner = warp % splits;
    const auto partial_buffer = [&](int sender, int group) {
      const int slot = warp / splits * (splits - 1) + sender;
      return shared_base() + Ring::buffer_bytes + slot * warp_sums_bytes +
             (group * warp_size + lane_index()) * sizeof(float4);
    };
    const Barrier arrived = warp_barrier(warp);

    if (owner != rank()) {
      const u32 remote = map_to_rank(partial_buffer(rank() - (rank() > owner), 0), owner);
#pragma unroll
      for (int group = 0; group < Fragment::groups; ++group) {
        const float* from = &sums[4 * group];
        asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
            " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(remote + group * warp_size * 16),
            "f"(from[0]), "f"(from[1]), "f"(from[2]), "f"(from[3]),
            "r"(map_to_rank(arrived.address, owner))
            : "memory");
      }
      return;
    }
    if (elect_one()) arrived.arrive_expect_tx((splits - 1) * warp_sums_bytes);
    arrived.wait(0);
#pragma unroll
    for (int sender = 0; sender < splits - 1; ++sender) {
#pragma unroll
      for (int group = 0; group < Fragment::groups; ++group) {
        const auto part = *static_cast<const Vector<float, 4>*>(
            __cvta_shared_to_generic(partial_buffer(sender, group)));
#pragma unroll
        for (int at = 0; at < 4; ++at) sums[4 * group + at] += part[at];
      }
    }
  }
};

}  // namespace tenslet
