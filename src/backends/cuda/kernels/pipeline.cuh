// How the warps of a Hopper kernel wait for one another, and for TMA.
#pragma once

#include "common.cuh"

namespace tenslet {

/// A cache policy of L2, for what is read only once. Code and small operands then outlast it.
TS_DEVICE u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

inline constexpr int warpgroup_warps = 4;
inline constexpr int warpgroup_size = warpgroup_warps * warp_size;

/// True in one lane of the warp, and always the same one.
TS_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// The two halves of a barrier over every thread of the cluster.
TS_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
TS_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// The same address in the shared memory of another block of the cluster.
TS_DEVICE u32 map_to_rank(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// Warp specialization. Runs `consume` in the first `consumer_warps` warps, and `produce` in one
/// thread of the next. If that warp leads a warpgroup, the warpgroup gives its registers to those
/// that hold the sums.
template <class Config, class Produce, class Consume>
TS_DEVICE void specialize_warps(int warp, int consumer_warps, Produce produce, Consume consume) {
  if (warp >= consumer_warps) {
    if constexpr (Config::consumer_registers > 0) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Config::producer_registers));
    }
    if (warp == consumer_warps && elect_one()) produce();
  } else {
    if constexpr (Config::consumer_registers > 0) {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Config::consumer_registers));
    }
    consume();
  }
}

/// An mbarrier. A phase ends when its arrivals, and the bytes that they announced, are all in.
struct Barrier {
  static constexpr int bytes = 8;

  u32 address;

  TS_DEVICE void initialize(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  /// Follows `initialize`, ahead of the barrier that lets the other threads go.
  TS_DEVICE static void fence_init() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  TS_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  TS_DEVICE void arrive_at_rank(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(map_to_rank(address, rank))
                 : "memory");
  }

  TS_DEVICE void arrive_expect_tx(u32 byte_count) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                 "r"(byte_count)
                 : "memory");
  }

  /// Waits for the end of the phase of that parity.
  TS_DEVICE void wait(u32 parity) const {
#ifdef TENSLET_CHECKED
    // A deadlock becomes an error after eight seconds.
    asm volatile(
        "{.reg .pred p; .reg .u64 now, deadline;"
        " mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra done;"
        " mov.u64 deadline, %%globaltimer; add.u64 deadline, deadline, 8000000000;"
        " again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra done;"
        " mov.u64 now, %%globaltimer; setp.lt.u64 p, now, deadline; @p bra again;"
        " mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p trap;"
        " done:}" ::"r"(address),
        "r"(parity)
        : "memory");
#else
    asm volatile(
        "{.reg .pred p;"
        " again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}" ::"r"(
            address),
        "r"(parity)
        : "memory");
#endif
  }
};

/// A ring of buffers that one thread has TMA fill, and that consumer warps drain.
/// Each thread keeps its own copy of this object, which holds its position in the ring.
template <int stages, int stage_bytes, int cluster = 1>
class Pipeline {
 public:
  static constexpr int buffer_bytes = stages * stage_bytes;
  static constexpr int barrier_bytes = 2 * stages * Barrier::bytes;

  TS_DEVICE Pipeline(u32 buffers, u32 barriers) : buffers_(buffers), barriers_(barriers) {}

  /// For one thread. `readers` release each stage in each block.
  TS_DEVICE void initialize(int readers) const {
#pragma unroll
    for (int stage = 0; stage < stages; ++stage) {
      full(stage).initialize(1);
      empty(stage).initialize(readers * cluster);
    }
  }

  TS_DEVICE u32 buffer() const { return buffers_ + stage_ * stage_bytes; }

  /// Waits until the buffer is free, and gives the barrier for the copies that fill it.
  TS_DEVICE Barrier acquire(u32 byte_count = stage_bytes) const {
    empty(stage_).wait(parity_ ^ 1);
    full(stage_).arrive_expect_tx(byte_count);
    return full(stage_);
  }

  /// The barrier that `acquire` gave for the buffer.
  TS_DEVICE Barrier filled() const { return full(stage_); }

  /// Waits until the buffer is filled.
  TS_DEVICE void wait() const { full(stage_).wait(parity_); }

  /// Frees the buffer, for one warp, in every block whose copies land in it.
  TS_DEVICE void release() const {
    if constexpr (cluster == 1) {
      if (elect_one()) empty(stage_).arrive();
    } else {
      const u32 lane = threadIdx.x % warp_size;
      if (lane < cluster) empty(stage_).arrive_at_rank(lane);
    }
  }

  /// The same for one thread, where threads read the buffer themselves and the ring counts them.
  TS_DEVICE void release_by_thread() const { empty(stage_).arrive(); }

  TS_DEVICE void advance() {
    if (++stage_ == stages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  TS_DEVICE void skip(u32 count) {
    parity_ ^= (stage_ + count) / stages & 1;
    stage_ = (stage_ + count) % stages;
  }

 private:
  TS_DEVICE Barrier full(u32 stage) const { return {barriers_ + stage * Barrier::bytes}; }
  TS_DEVICE Barrier empty(u32 stage) const { return full(stages + stage); }

  u32 buffers_;
  u32 barriers_;
  u32 stage_ = 0;
  u32 parity_ = 0;
};

/// Ping-pong scheduling. It hands the tensor cores from warpgroup to warpgroup in a ring, so that
/// one multiplies while the others do their scalar work. A ring of one does nothing.
template <int warpgroups>
class PingPong {
 public:
  TS_DEVICE explicit PingPong(int warpgroup)
      : own_(1 + warpgroup), next_(warpgroup + 1 == warpgroups ? 1 : 2 + warpgroup) {
    if (warpgroup + 1 == warpgroups) pass();
  }

  TS_DEVICE void take() const {
    if constexpr (warpgroups > 1) {
      asm volatile("bar.sync %0, %1;" ::"r"(own_), "n"(2 * warpgroup_size) : "memory");
    }
  }

  TS_DEVICE void pass() const {
    if constexpr (warpgroups > 1) {
      asm volatile("bar.arrive %0, %1;" ::"r"(next_), "n"(2 * warpgroup_size) : "memory");
    }
  }

 private:
  // Named barriers. Number 0 belongs to __syncthreads.
  int own_;
  int next_;
};

}  // namespace tenslet
