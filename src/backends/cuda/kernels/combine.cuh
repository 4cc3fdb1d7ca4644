// Combining values across the threads of a block, always in the same order.
#pragma once

#include "common.cuh"

namespace tenslet {

/// The value held by the lane whose number differs from this one's in the bits of `mask`.
template <class T>
TS_DEVICE T exchange(const T& value, int mask) {
  struct Words {
    u32 words[sizeof(T) / 4];
  };
  auto words = bit_cast<Words>(value);
#pragma unroll
  for (u32& word : words.words) word = __shfl_xor_sync(all_lanes, word, mask);
  return bit_cast<T>(words);
}

/// Gives each thread the combination of its team's values. A team is `members` threads that lie
/// `stride` apart, where both are powers of two and the stride is at most a warp. All the block's
/// `threads` must call this. `combine` is commutative, so that a whole team gets the same bits.
template <int threads, int members, int stride = 1, class T, class Combine>
TS_DEVICE T combine_team(T value, Combine combine) {
  constexpr int span = members * stride;
#pragma unroll
  for (int mask = stride; mask < span && mask < warp_size; mask *= 2) {
    value = combine(value, exchange(value, mask));
  }
  if constexpr (members > 1 && span > warp_size) {
    static_assert(stride <= warp_size && span <= threads);
    constexpr int warps = span / warp_size;
    __shared__ T partials[threads / warp_size][stride];
    const int warp = threadIdx.x / warp_size;
    const int lane = threadIdx.x % warp_size;
    if (lane < stride) partials[warp][lane] = value;
    __syncthreads();
    const int first = warp / warps * warps;
    value = partials[first][lane % stride];
// Unrolled, the loads of a large value would set the registers of the whole kernel.
#pragma unroll(sizeof(T) <= 16 ? warps : 1)
    for (int other = 1; other < warps; ++other) {
      value = combine(value, partials[first + other][lane % stride]);
    }
    // The next call may write to the same memory.
    __syncthreads();
  }
  return value;
}

template <int threads, int members>
TS_DEVICE float team_sum(float value) {
  return combine_team<threads, members>(value, [](float a, float b) { return a + b; });
}

/// Ignores NaN.
template <int threads, int members>
TS_DEVICE float team_max(float value) {
  return combine_team<threads, members>(value, [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace tenslet
