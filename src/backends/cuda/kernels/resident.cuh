// The resident kernel: a whole decoding step, or a stretch of one, in one launch. In a small batch
// a step's kernels take a few microseconds each, and the gaps between them cost as much as the
// weights. Here one block stays on each multiprocessor and goes through the step's phases in order.
// Sixteen warps compute, and wait only for the values that they need (resident_operands.cuh). One
// more streams the block's weights through a ring, several phases ahead (resident_ring.cuh).
//
// Requires sm_80, and a cooperative launch if anything is published: the blocks wait for one
// another.
#pragma once

#include "resident_attention.cuh"
#include "resident_elementwise.cuh"
#include "resident_product.cuh"

namespace tenslet::resident {

/// A model's layers repeat, so the code is of a few `Kinds` of phase, and the parameters list them.
template <class Config, class... Kinds>
struct Program {
  struct Parameters {
    /// Each phase's struct, one after the other.
    u64 phases[Config::phase_bytes / sizeof(u64)];
    /// For each phase, its kind in the low byte and its place above. One more is read ahead.
    u32 program[Config::phases + 1];
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    extern __shared__ __align__(1024) u8 tile_memory[];
    Worker<Config> worker{Ring<Config>(tile_memory), tile_memory + Config::ring_bytes,
                          warp_index()};
    if (threadIdx.x == 0) worker.ring.initialize();
    __syncthreads();
    grid_dependency_wait();

    if (worker.warp == warps) {
      for_each_phase(parameters, [&](const auto& phase) { phase.produce(worker); });
      worker.ring.drain();
    } else {
      for_each_phase(parameters, [&](const auto& phase) { phase.consume(worker); });
    }
  }

 private:
  template <class Visit>
  TS_DEVICE static void for_each_phase(const Parameters& parameters, Visit visit) {
    u32 next = parameters.program[0];
#pragma unroll 1
    for (int phase = 1; phase <= Config::phases; ++phase) {
      const u32 entry = next;
      next = parameters.program[phase];
      visit_kind<0, sizeof...(Kinds)>(entry & 0xff, parameters.phases[entry >> 8], visit);
    }
  }

  /// A binary search, since each test lies beside a kind's code and may miss the instruction cache.
  template <int first, int last, class Visit>
  TS_DEVICE static void visit_kind(u32 kind, const u64& phase, Visit& visit) {
    constexpr int middle = (first + last) / 2;
    if constexpr (middle == first) {
      visit(reinterpret_cast<const typename TypeList<Kinds...>::template At<first>&>(phase));
    } else if (kind < middle) {
      visit_kind<first, middle>(kind, phase, visit);
    } else {
      visit_kind<middle, last>(kind, phase, visit);
    }
  }
};

/// Sets every bit of the places that will be published.
struct Clear {
  struct Parameters {
    uint4* runs;
    i64 count;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    grid_dependency_wait();
    const i64 at = i64{blockIdx.x} * blockDim.x + threadIdx.x;
    if (at < parameters.count) parameters.runs[at] = {~0U, ~0U, ~0U, ~0U};
  }
};

}  // namespace tenslet::resident
