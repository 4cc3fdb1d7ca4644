// A stable radix sort of each row, least significant digit first. Each digit takes two launches on
// one grid, in which a block has a thread for each value of the digit, and its own range of a row.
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

/// A thread holds `items` entries at once. With `scans_counts`, a Scan between the two launches
/// adds up each digit's counts along the blocks. Without, each block does that for itself.
template <class Index, int items, bool scans_counts>
struct SortPass {
  static constexpr int tile = items * digit_values;
  static constexpr int warps = digit_values / warp_size;

  /// These two are [rows, length].
  Entry<Index>* from;
  Entry<Index>* to;
  /// [rows, digit_values, blocks] for a Scan, and otherwise [rows, blocks, digit_values].
  u32* counts;
  Index length;
  /// The length of a block's range: a multiple of the tile.
  Index share;
  /// In each row.
  u32 blocks;
  /// Where the digit lies in a key.
  u32 shift;

  TS_DEVICE u32 row() const { return blockIdx.x / blocks; }
  TS_DEVICE Entry<Index>* row_of(Entry<Index>* entries) const {
    return entries + u64{row()} * length;
  }

  /// The first launch's work: counts the digits of `entry_at(position)` over the block's range. It
  /// writes those entries to `from` if it `keeps` them.
  template <bool keeps, class EntryAt>
  TS_DEVICE void count_digits(EntryAt entry_at) const {
    __shared__ u32 histogram[digit_values];
    histogram[threadIdx.x] = 0;
    __syncthreads();
    const Index end = range_end();
    grid_dependency_wait();
    for (Index first = range_begin() + threadIdx.x; first < end; first += tile) {
      Entry<Index> held[items];
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const Index position = first + item * digit_values;
        held[item] = entry_at(position < end ? position : first);
      }
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const Index position = first + item * digit_values;
        if (position < end) {
          atomicAdd(&histogram[digit_of(held[item])], 1);
          if constexpr (keeps) row_of(from)[position] = held[item];
        }
      }
    }
    __syncthreads();
    count_in(blockIdx.x % blocks) = histogram[threadIdx.x];
  }

  /// The second launch's work: calls `store(place, entry)`, where an entry's place is after all
  /// those with a lower digit, and all the earlier ones with its own. A tile is first sorted in
  /// shared memory, so that neighbouring threads store to neighbouring places.
  template <class EntryAt, class Store>
  TS_DEVICE void place_entries(EntryAt entry_at, Store store) const {
    // For each warp and digit: first how many such entries it has, and then where they are staged.
    __shared__ u32 starts[warps][digit_values];
    __shared__ Entry<Index> staged[tile];
    // For each digit, from where an entry is staged to its place.
    __shared__ Index moves[digit_values];
    const int warp = threadIdx.x / warp_size;
    const Index end = range_end();
    grid_dependency_wait();

    Index next = first_place();
    for (Index first = range_begin(); first < end; first += tile) {
      const Index own = first + warp * (items * warp_size) + threadIdx.x % warp_size;
      Entry<Index> held[items];
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const Index position = own + item * warp_size;
        held[item] = entry_at(position < end ? position : first);
        // What lies past the end is then staged last.
        if (position >= end) held[item].key = ~Index{0};
      }
      u32 ranks[items];
      rank_in_warp(held, starts[warp], ranks);
      __syncthreads();

      u32 total = 0;
#pragma unroll
      for (int other = 0; other < warps; ++other) total += starts[other][threadIdx.x];
      u32 start = sum_of_lower_digits(total);
      moves[threadIdx.x] = next - start;
      next += total;
#pragma unroll
      for (int other = 0; other < warps; ++other) {
        const u32 count = starts[other][threadIdx.x];
        starts[other][threadIdx.x] = start;
        start += count;
      }
      __syncthreads();

#pragma unroll
      for (int item = 0; item < items; ++item) {
        staged[starts[warp][digit_of(held[item])] + ranks[item]] = held[item];
      }
      __syncthreads();
// Unrolled further, the stores' addresses would spill.
#pragma unroll 4
      for (int item = 0; item < items; ++item) {
        const u32 at = item * digit_values + threadIdx.x;
        const Entry<Index> entry = staged[at];
        if (first + at < end) store(moves[digit_of(entry)] + at, entry);
      }
    }
  }

 private:
  TS_DEVICE Index range_begin() const { return blockIdx.x % blocks * share; }
  TS_DEVICE Index range_end() const {
    return length - range_begin() < share ? length : range_begin() + share;
  }

  TS_DEVICE u32 digit_of(const Entry<Index>& entry) const {
    return (entry.key >> shift) % digit_values;
  }

  /// Of this thread's digit, in one block of this row.
  TS_DEVICE u32& count_in(u32 block) const {
    const u32 at = scans_counts ? threadIdx.x * blocks + block : block * digit_values + threadIdx.x;
    return counts[u64{row()} * blocks * digit_values + at];
  }

  /// Ranks each entry among the warp's that have its digit, and counts those.
  TS_DEVICE void rank_in_warp(const Entry<Index> (&held)[items], u32 (&tally)[digit_values],
                              u32 (&ranks)[items]) const {
    const int lane = threadIdx.x % warp_size;
#pragma unroll
    for (int at = 0; at < digit_values; at += warp_size) tally[at + lane] = 0;
    __syncwarp();
#pragma unroll
    for (int item = 0; item < items; ++item) {
      const u32 digit = digit_of(held[item]);
      const u32 peers = lanes_with(digit);
      const u32 earlier_peers = __popc(peers & ((1U << lane) - 1));
      ranks[item] = tally[digit] + earlier_peers;
      __syncwarp();
      if (earlier_peers == 0) tally[digit] = ranks[item] + __popc(peers);
      __syncwarp();
    }
  }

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

  /// Of a count that each thread has for its digit. A barrier must lie between two calls.
  template <class Count>
  TS_DEVICE static Count sum_of_lower_digits(Count count) {
    __shared__ Count warp_totals[warps];
    Count sum = 0;
#pragma unroll
    for (int mask = 1; mask < warp_size; mask *= 2) {
      const Count other = shuffle_xor(count, mask);
      if ((threadIdx.x & mask) != 0) sum += other;
      count += other;
    }
    if (threadIdx.x % warp_size == 0) warp_totals[threadIdx.x / warp_size] = count;
    __syncthreads();
#pragma unroll
    for (u32 warp = 0; warp < warps; ++warp) {
      if (warp < threadIdx.x / warp_size) sum += warp_totals[warp];
    }
    return sum;
  }

  /// Where the block's first entry with this thread's digit goes.
  TS_DEVICE Index first_place() const {
    const u32 own = blockIdx.x % blocks;
    Index earlier = 0;
    Index total = 0;
    if constexpr (scans_counts) {
      if (own > 0) earlier = count_in(own - 1);
      total = count_in(blocks - 1);
    } else {
#pragma unroll 16
      for (u32 block = 0; block < blocks; ++block) {
        const u32 count = count_in(block);
        total += count;
        if (block < own) earlier += count;
      }
    }
    return earlier + sum_of_lower_digits(total);
  }
};

// The two launches, for entries that lie in scratch memory both before and after.

template <class Pass>
struct CountDigits {
  using Parameters = Pass;

  TS_DEVICE static void run(const Pass& pass) {
    launch_dependents();
    const auto* from = pass.row_of(pass.from);
    pass.template count_digits<false>([&](auto position) { return from[position]; });
  }
};

template <class Pass>
struct PlaceEntries {
  using Parameters = Pass;

  TS_DEVICE static void run(const Pass& pass) {
    launch_dependents();
    const auto* from = pass.row_of(pass.from);
    auto* to = pass.row_of(pass.to);
    pass.place_entries([&](auto position) { return from[position]; },
                       [&](auto place, const auto& entry) { to[place] = entry; });
  }
};

}  // namespace tenslet
