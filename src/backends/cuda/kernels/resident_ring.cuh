// The ring through which a block of the resident kernel streams its share of all the weights. The
// producer warp fills it without regard to where a phase ends, so memory stays busy while the other
// warps wait for their inputs. It copies by TMA on the sm90 path, and by cp.async on the mma path.
#pragma once

#include "pipeline.cuh"
#include "tile.cuh"

namespace tenslet::resident {

/// The warps that compute. The producer follows them.
inline constexpr int warps = 16;
inline constexpr int threads = warps * warp_size;

/// A wait of this many tries, far longer than any step, becomes an error. It does not count time,
/// which also passes while another process has the card.
inline constexpr u32 most_tries = 1U << 24;

template <class Config>
class Ring {
 public:
  static constexpr int stages = Config::stages;
  static constexpr int stage_bytes = Config::stage_bytes;

  /// Its barriers follow its stages.
  TS_DEVICE explicit Ring(u8* memory) : memory_(memory) {}

  /// For one thread, ahead of a barrier over the whole block.
  TS_DEVICE void initialize() const {
    for (int stage = 0; stage < stages; ++stage) {
      full(stage).initialize(Config::has_tma ? 1 : warp_size);
      empty(stage).initialize(warps);
    }
    if constexpr (Config::has_tma) Barrier::fence_init();
  }

  // For the whole producer warp: `acquire`, copies of that many bytes in all, then `commit`.

  /// A poll queues behind the loads in flight, so `in_flight` is no more stages than it takes to
  /// fill the bus.
  TS_DEVICE void acquire(int bytes, int in_flight) const {
    wait(empty(stage_), parity_ ^ 1);
    const int earlier = stage_ - min(in_flight, stages);
    wait(full(earlier < 0 ? earlier + stages : earlier), parity_ ^ (earlier < 0));
    if constexpr (Config::has_tma) {
      __syncwarp();
      if (lane_index() == 0) full(stage_).arrive_expect_tx(bytes);
    }
  }

  /// Everything is a multiple of 16 bytes.
  TS_DEVICE void copy(int offset, const void* from, int bytes) const {
    const u32 to = address_of(stage_ * stage_bytes + offset);
    if constexpr (Config::has_tma) {
      if (lane_index() > 0) return;
      // Weights are read once, so L2 is to evict them first. That saves 3% on an H200.
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
          " [%0], [%1], %2, [%3], %4;" ::"r"(to),
          "l"(from), "r"(bytes), "r"(full(stage_).address), "l"(evict_first())
          : "memory");
    } else {
      // With that hint, CUDA 13.0 assembles some of these to an illegal instruction for sm_90.
#pragma unroll 4
      for (int at = 16 * lane_index(); at < bytes; at += 16 * warp_size) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + at),
                     "l"(static_cast<const u8*>(from) + at)
                     : "memory");
      }
    }
  }

  TS_DEVICE void commit() {
    if constexpr (!Config::has_tma) {
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full(stage_).address)
                   : "memory");
    }
    advance();
  }

  /// Keeps the producer alive until its last copies have landed.
  TS_DEVICE void drain() const {
    if constexpr (!Config::has_tma) asm volatile("cp.async.wait_all;" ::: "memory");
  }

  // For each of the other warps: `next`, reads, then `release`.

  TS_DEVICE const u8* next() const {
    wait(full(stage_), parity_);
    return memory_ + stage_ * stage_bytes;
  }

  TS_DEVICE void release() {
    __syncwarp();
    if (lane_index() == 0) empty(stage_).arrive();
    advance();
  }

 private:
  /// Unlike `Barrier::wait`, this is always bounded, and runs on sm_80.
  TS_DEVICE static void wait(Barrier barrier, u32 parity) {
#if __CUDA_ARCH__ >= 900
#define TS_TEST "try_wait"
#else
#define TS_TEST "test_wait"
#endif
    asm volatile(
        "{.reg .pred p; .reg .u32 tries; mov.u32 tries, 0;"
        " again: mbarrier." TS_TEST
        ".parity.shared.b64 p, [%0], %1; @p bra.uni done;"
        " add.u32 tries, tries, 1; setp.lt.u32 p, tries, %2; @p bra.uni again;"
        " trap; done:}" ::"r"(barrier.address),
        "r"(parity), "n"(most_tries)
        : "memory");
#undef TS_TEST
  }

  TS_DEVICE u32 address_of(int offset) const {
    return static_cast<u32>(__cvta_generic_to_shared(memory_)) + offset;
  }

  TS_DEVICE Barrier full(int stage) const {
    return {address_of(stages * stage_bytes + stage * Barrier::bytes)};
  }

  TS_DEVICE Barrier empty(int stage) const { return full(stages + stage); }

  TS_DEVICE void advance() {
    if (++stage_ == stages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  u8* memory_;
  int stage_ = 0;
  u32 parity_ = 0;
};

}  // namespace tenslet::resident
