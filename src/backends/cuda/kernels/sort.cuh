// A stable radix sort, least significant digit first. Each digit takes two launches on one grid, in
// which a block has a thread for each value of the digit, and its own range of the entries.
#pragma once

#include "team_reduce.cuh"

namespace tenslet {

template <class Index>
struct alignas(2 * sizeof(Index)) Entry {
  Index key;
  Index value;
};

inline constexpr int digit_bits = 8;
inline constexpr int digit_values = 1 << digit_bits;

template <class Index>
struct SortPass {
  /// Entries that a thread holds at once.
  static constexpr int items = 4;
  static constexpr int tile = items * digit_values;

  Entry<Index>* from;
  Entry<Index>* to;
  /// [blocks, digit_values]
  u32* counts;
  Index entries;
  /// The length of a block's range: a multiple of the tile.
  Index share;
  /// Where the digit lies in a key.
  Index shift;

  TS_DEVICE Index begin() const { return blockIdx.x * share; }
  TS_DEVICE Index end() const { return entries - begin() < share ? entries : begin() + share; }
  TS_DEVICE u32 digit(const Entry<Index>& entry) const {
    return (entry.key >> shift) % digit_values;
  }

  /// The first launch's work: counts the digits of `entry_at(position)` over the block's range.
  template <class EntryAt>
  TS_DEVICE void count_digits(EntryAt entry_at) const {
    __shared__ u32 histogram[digit_values];
    histogram[threadIdx.x] = 0;
    __syncthreads();
    grid_dependency_wait();
    for (Index first = begin() + threadIdx.x; first < end(); first += tile) {
      Entry<Index> held[items];
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const Index position = first + item * digit_values;
        held[item] = entry_at(position < end() ? position : first);
      }
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const Index position = first + item * digit_values;
        if (position >= end()) break;
        atomicAdd(&histogram[digit(held[item])], 1);
        if (shift == 0) from[position] = held[item];
      }
    }
    __syncthreads();
    counts[blockIdx.x * digit_values + threadIdx.x] = histogram[threadIdx.x];
  }
};

/// For any digit but the first, whose kernel makes the entries as it counts them.
template <class Index>
struct CountDigits {
  using Parameters = SortPass<Index>;

  TS_DEVICE static void run(const Parameters& pass) {
    launch_dependents();
    pass.count_digits([&](Index position) { return pass.from[position]; });
  }
};

/// Moves each entry after all those with a lower digit, and all the earlier ones with its own.
template <class Index>
struct PlaceEntries {
  using Parameters = SortPass<Index>;
  static constexpr int items = Parameters::items;
  static constexpr int warps = digit_values / warp_size;

  TS_DEVICE static void run(const Parameters& pass) {
    // For each warp and digit: first how many such entries it has, and then where they start.
    __shared__ Index places[warps][digit_values];
    launch_dependents();
    const int warp = threadIdx.x / warp_size;
    const int lane = threadIdx.x % warp_size;
    grid_dependency_wait();

    Index next = first_place(pass);
    for (Index tile = pass.begin(); tile < pass.end(); tile += Parameters::tile) {
      // Positions past the end come last, so they change no rank.
      const Index first = tile + warp * (items * warp_size) + lane;
      Entry<Index> held[items] = {};
#pragma unroll
      for (int item = 0; item < items; ++item) {
        if (first + item * warp_size < pass.end()) held[item] = pass.from[first + item * warp_size];
      }
      __syncwarp();
#pragma unroll
      for (int at = 0; at < digit_values; at += warp_size) places[warp][at + lane] = 0;
      __syncwarp();

      u32 ranks[items];
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const u32 digit = pass.digit(held[item]);
        const u32 peers = lanes_with(digit);
        const u32 earlier_peers = __popc(peers & ((1U << lane) - 1));
        ranks[item] = places[warp][digit] + earlier_peers;
        __syncwarp();
        if (earlier_peers == 0) places[warp][digit] = ranks[item] + __popc(peers);
        __syncwarp();
      }
      __syncthreads();
#pragma unroll
      for (int other = 0; other < warps; ++other) {
        const Index count = places[other][threadIdx.x];
        places[other][threadIdx.x] = next;
        next += count;
      }
      __syncthreads();
#pragma unroll
      for (int item = 0; item < items; ++item) {
        if (first + item * warp_size >= pass.end()) break;
        pass.to[places[warp][pass.digit(held[item])] + ranks[item]] = held[item];
      }
    }
  }

 private:
  /// The lanes whose digit equals this one's. It takes a fixed time, unlike the match instruction.
  TS_DEVICE static u32 lanes_with(u32 digit) {
    u32 peers = all_lanes;
#pragma unroll
    for (int bit = 0; bit < digit_bits; ++bit) {
      const bool is_set = digit >> bit & 1;
      const u32 set = __ballot_sync(all_lanes, is_set);
      peers &= is_set ? set : ~set;
    }
    return peers;
  }

  /// Where the block's first entry with this thread's digit goes.
  TS_DEVICE static Index first_place(const Parameters& pass) {
    __shared__ Index warp_totals[warps];
    Index place = 0;
    Index total = 0;
#pragma unroll 16
    for (u32 block = 0; block < gridDim.x; ++block) {
      const u32 count = pass.counts[block * digit_values + threadIdx.x];
      total += count;
      if (block < blockIdx.x) place += count;
    }
#pragma unroll
    for (int mask = 1; mask < warp_size; mask *= 2) {
      const Index other = shuffle_xor(total, mask);
      if ((threadIdx.x & mask) != 0) place += other;
      total += other;
    }
    if (threadIdx.x % warp_size == 0) warp_totals[threadIdx.x / warp_size] = total;
    __syncthreads();
#pragma unroll
    for (u32 warp = 0; warp < warps; ++warp) {
      if (warp < threadIdx.x / warp_size) place += warp_totals[warp];
    }
    return place;
  }
};

}  // namespace tenslet
