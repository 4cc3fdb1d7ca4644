// Reductions across the threads of a block, always in the same order.
#pragma once

#include "common.cuh"

namespace tenslet {

template <class T>
using WordsOf = Scalars<sizeof(T) / sizeof(Word)>;

/// The value held by the lane whose number differs from this one's in the bits of `mask`.
template <class T>
TS_DEVICE T shuffle_xor(const T& value, int mask) {
  auto words = bit_cast<WordsOf<T>>(value);
#pragma unroll
  for (u32& word : words.words) word = __shfl_xor_sync(all_lanes, word, mask);
  return bit_cast<T>(words);
}

/// Gives each thread the combination of its team's values. A team is `members` threads that lie
/// `stride` apart, where both are powers of two and the stride is at most a warp. All the block's
/// `threads` must call this. `combine` is commutative, so that a whole team gets the same bits.
template <int threads, int members, int stride = 1, class T, class Combine>
TS_DEVICE T team_reduce(T value, Combine combine) {
  constexpr int span = members * stride;
#pragma unroll
  for (int mask = stride; mask < span && mask < warp_size; mask *= 2) {
    value = combine(value, shuffle_xor(value, mask));
  }
  if constexpr (members > 1 && span > warp_size) {
    static_assert(stride <= warp_size && span <= threads);
    constexpr int warps = span / warp_size;
    // A word of all the lanes lies together, so that no two of them meet in a bank.
    __shared__ u32 partials[threads / warp_size][sizeof(T) / 4][stride];
    const int warp = threadIdx.x / warp_size;
    const int lane = threadIdx.x % warp_size;
    const auto own = bit_cast<WordsOf<T>>(value);
#pragma unroll
    for (int at = 0; at < sizeof(T) / 4; ++at) {
      if (lane < stride) partials[warp][at][lane] = own.words[at];
    }
    __syncthreads();
    const auto partial = [&](int other) {
      WordsOf<T> theirs;
#pragma unroll
      for (int at = 0; at < sizeof(T) / 4; ++at) {
        theirs.words[at] = partials[warp / warps * warps + other][at][lane % stride];
      }
      return bit_cast<T>(theirs);
    };
    value = partial(0);
// Unrolled, the loads of a large value would set the registers of the whole kernel.
#pragma unroll(sizeof(T) <= 16 ? warps : 1)
    for (int other = 1; other < warps; ++other) value = combine(value, partial(other));
    // The next call may write to the same memory.
    __syncthreads();
  }
  return value;
}

template <int threads, int members>
TS_DEVICE float team_sum(float value) {
  return team_reduce<threads, members>(value, [](float a, float b) { return a + b; });
}

/// Ignores NaN.
template <int threads, int members>
TS_DEVICE float team_max(float value) {
  return team_reduce<threads, members>(value, [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace tenslet
