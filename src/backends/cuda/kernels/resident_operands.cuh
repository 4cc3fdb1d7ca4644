// How the blocks of the resident kernel pass values to one another, without a barrier over the
// grid. A value that one phase writes and a later one reads is *published*: it has a place of its
// own, whose bits are all ones before the kernel starts, and its readers poll that place. Such bits
// are a NaN that no store produces.
#pragma once

#include "resident_ring.cuh"

namespace tenslet::resident {

/// For a thread that computes.
TS_DEVICE int thread_index() {
  __builtin_assume(threadIdx.x < threads);
  return static_cast<int>(threadIdx.x);
}

TS_DEVICE int block_index() {
  __builtin_assume(blockIdx.x < 1 << 16);
  return static_cast<int>(blockIdx.x);
}

/// What a warp that computes brings to each phase.
template <class Config>
struct Worker {
  static constexpr int blocks = Config::blocks;

  Ring<Config> ring;
  /// Shared memory to work in. A phase that uses it ends with a barrier.
  u8* memory;
  /// The compiler knows this to be the same across the warp, and so any branch on it.
  int warp;

  /// Counts the grid's warps so that neighbours lie in different blocks, from `first` on. A block's
  /// last warps come first, since attention keeps its first ones busy.
  TS_DEVICE int grid_warp(int first = 0) const {
    const int index = (warps - 1 - warp) * blocks + block_index() - first;
    return index < 0 ? index + warps * blocks : index;
  }
};

/// A barrier over the warps that compute.
TS_DEVICE void sync_block() { asm volatile("bar.sync 1, %0;" ::"n"(threads) : "memory"); }

/// For a whole warp, until all its lanes succeed.
template <class Try>
TS_DEVICE void spin_until(Try succeeds) {
#pragma unroll 1
  for (u32 tries = 0; !__all_sync(all_lanes, succeeds()); ++tries) {
    if (tries == most_tries) __trap();
  }
}

/// Elements as they lie in memory, in whole registers. A single half lies in the low bits.
template <class T, int count>
struct Packed : Vector<u32, ceil_div<int>(sizeof(T) * count, 4)> {
  TS_DEVICE float element(int at) const {
    if constexpr (is_half<T>) {
      const u32 pair = (*this)[at / 2];
      if constexpr (is_same<T, bf16>)
        return __uint_as_float(at % 2 ? pair & 0xffff0000 : pair << 16);
      return to_float(T{static_cast<u16>(at % 2 ? pair >> 16 : pair)});
    } else {
      return __uint_as_float((*this)[at]);
    }
  }
};

/// Reads from L2, and says whether all the elements have been published.
template <class T, int count>
TS_DEVICE bool poll(const T* from, Packed<T, count>& to) {
  constexpr int bytes = sizeof(T) * count;
  if constexpr (bytes == 2) {
    asm volatile("ld.relaxed.gpu.global.u16 %0, [%1];" : "=r"(to[0]) : "l"(from));
    return to[0] != 0xffff;
  } else if constexpr (bytes == 4) {
    asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(to[0]) : "l"(from));
  } else if constexpr (bytes == 8) {
    asm volatile("ld.relaxed.gpu.global.v2.b32 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "l"(from));
  } else {
    static_assert(bytes == 16);
    asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  }
  u32 missing = 0;
#pragma unroll
  for (const u32 word : to.elements) {
    // For halves, this is the test for a zero half of ~word.
    missing |= is_half<T> ? (~word - 0x00010001) & word & 0x80008000 : word == ~0U;
  }
  return missing == 0;
}

/// Rounding to a half gives the NaN 0x7fff. A float's NaN may have any bits, so one is changed.
template <class T>
TS_DEVICE void publish(T* to, T value) {
  if constexpr (is_half<T>) {
    asm volatile("st.relaxed.gpu.global.b16 [%0], %1;" ::"l"(to), "h"(value.bits));
  } else {
    const u32 bits = min(bit_cast<u32>(value), ~1U);
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(to), "r"(bits));
  }
}

/// The outermost axis has a size of zero, so that no source depends on it.
template <int size, int stride>
struct Axis {
  /// Takes this axis off a row-major position, and gives its part of the offset.
  TS_DEVICE static u32 take(u32& position) {
    if constexpr (size == 0) {
      return position * stride;
    } else {
      const u32 index = position % size;
      position /= size;
      return index * stride;
    }
  }
};

/// A strided view, whose `Axes` go from the innermost outwards. As an output it receives the value
/// of number `result`.
template <class T, bool published, int result, class... Axes>
struct Operand {
  /// Floats that are adjacent and aligned. Says whether they were there yet.
  template <int count>
  TS_DEVICE static bool try_load(const void* data, int position, Packed<T, count>& to) {
    const T* from = static_cast<const T*>(data) + offset(position);
    if constexpr (published) {
      return poll(from, to);
    } else {
      to = *reinterpret_cast<const Packed<T, count>*>(from);
      return true;
    }
  }

  TS_DEVICE static bool try_load(const void* data, int position, Word& to) {
    const T* from = static_cast<const T*>(data) + offset(position);
    if constexpr (published) {
      Packed<T, 1> bits;
      const bool is_there = poll(from, bits);
      to = __float_as_uint(bits.element(0));
      return is_there;
    } else {
      to = to_word(*from);
      return true;
    }
  }

  TS_DEVICE static void store(void* data, int position, const Word* results) {
    T* to = static_cast<T*>(data) + offset(position);
    if constexpr (published) {
      publish(to, from_word<T>(results[result]));
    } else {
      *to = from_word<T>(results[result]);
    }
  }

  using Element = T;

 private:
  TS_DEVICE static u32 offset(u32 position) {
    u32 sum = 0;
    ((sum += Axes::take(position)), ...);
    return sum;
  }
};

/// Operands of one shape, with their addresses.
template <class... Each>
struct Operands {
  static constexpr int count = sizeof...(Each);
  template <int index>
  using At = typename TypeList<Each...>::template At<index>;

  void* data[at_least_one<count>];

  /// All the loads are in flight together.
  TS_DEVICE bool try_load(int position, Word* words) const {
    bool are_there = true;
    static_for<count>([&](auto at) {
      are_there &= At<decltype(at)::value>::try_load(data[at], position, words[at]);
    });
    return are_there;
  }

  /// For a whole warp.
  TS_DEVICE void load(int position, Word* words) const {
    spin_until([&] { return try_load(position, words); });
  }

  TS_DEVICE void store(int position, const Word* results) const {
    static_for<count>(
        [&](auto at) { At<decltype(at)::value>::store(data[at], position, results); });
  }
};

}  // namespace tenslet::resident
