// Sorting what one block can hold, and the tournament that brings a long row down to that. See
// backends/common/sort.hpp.
#pragma once

#include "sort_keys.cuh"

namespace tenslet {

/// A bitonic network in which every comparator puts the lesser entry first. A team of `members`
/// threads sorts one row, and each holds `items` neighbouring ranks. So the nearest comparators
/// work in registers, the next through shuffles, and only those between warps in shared memory.
template <class Key, int threads, int members, int items>
class BitonicNetwork {
 public:
  using Held = Entry<Key>[items];

  /// The whole block calls this. It leaves rank `item * members + member` in `held[item]`, so that
  /// stores are coalesced.
  TS_DEVICE static void sort(Held& held) {
    static_for<3>([&](auto power) {
      constexpr int width = 2 << power;
      if constexpr (width <= items) {
        compare_own<width - 1>(held);
        merge_own<width / 4>(held);
      }
    });
    if constexpr (members > 1) {
      __shared__ Entry<Key> exchange[padded(threads * items)];
#pragma unroll 1
      for (int width = 2; width <= members; width *= 2) {
        // A merge begins by comparing one sorted half with the mirror image of the other.
        compare_across<true>(held, width - 1, width / 2, exchange);
#pragma unroll 1
        for (int distance = width / 4; distance > 0; distance /= 2) {
          compare_across<false>(held, distance, distance, exchange);
        }
        merge_own<items / 2>(held);
      }
      transpose(held, exchange);
    }
  }

 private:
  /// A gap after each 128 bytes keeps the transposition free of bank conflicts.
  __host__ __device__ static constexpr int padded(int at) {
    return at + at / (128 / static_cast<int>(sizeof(Entry<Key>)));
  }

  template <int mask>
  TS_DEVICE static void compare_own(Held& held) {
#pragma unroll
    for (int low = 0; low < items; ++low) {
      if ((low ^ mask) < low) continue;
      const Entry<Key> a = held[low];
      const Entry<Key> b = held[low ^ mask];
      const bool swaps = precedes(b, a);
      held[low] = select(swaps, b, a);
      held[low ^ mask] = select(swaps, a, b);
    }
  }

  template <int distance>
  TS_DEVICE static void merge_own(Held& held) {
    if constexpr (distance > 0) {
      compare_own<distance>(held);
      merge_own<distance / 2>(held);
    }
  }

  /// With the thread whose number differs in `mask`, of which `top_bit` is the highest.
  template <bool mirrors>
  TS_DEVICE static void compare_across(Held& held, int mask, int top_bit, Entry<Key>* exchange) {
    Held theirs;
    if (members <= warp_size || mask < warp_size) {
#pragma unroll
      for (int item = 0; item < items; ++item) {
        theirs[item] = {shuffle_xor(held[item].key, mask),
                        shuffle_xor<u32>(held[item].value, mask)};
      }
    } else {
#pragma unroll
      for (int item = 0; item < items; ++item) exchange[item * threads + threadIdx.x] = held[item];
      __syncthreads();
#pragma unroll
      for (int item = 0; item < items; ++item) {
        theirs[item] = exchange[item * threads + (threadIdx.x ^ mask)];
      }
      __syncthreads();
    }
    const bool is_lower = (threadIdx.x & top_bit) == 0;
#pragma unroll
    for (int item = 0; item < items; ++item) {
      const Entry<Key> other = theirs[mirrors ? items - 1 - item : item];
      held[item] = select(precedes(other, held[item]) == is_lower, other, held[item]);
    }
  }

  TS_DEVICE static void transpose(Held& held, Entry<Key>* exchange) {
#pragma unroll
    for (int item = 0; item < items; ++item)
      exchange[padded(threadIdx.x * items + item)] = held[item];
    __syncthreads();
    const int first = threadIdx.x / members * (members * items) + threadIdx.x % members;
#pragma unroll
    for (int item = 0; item < items; ++item) held[item] = exchange[padded(first + item * members)];
  }

  TS_DEVICE static Entry<Key> select(bool condition, const Entry<Key>& a, const Entry<Key>& b) {
    return {condition ? a.key : b.key, condition ? a.value : b.value};
  }
};

/// The rows of one level of a tournament. Level 0 is the input.
template <class Problem, bool is_input>
struct Level {
  using Key = typename Problem::Key;

  /// [rows, length]
  const Entry<Key>* entries;
  u32 length;
  /// Of the level above.
  u32 upper_length;

  /// Past the end it gives padding. It loads regardless, so that no branch lies between two loads.
  TS_DEVICE Entry<Key> load(const typename Problem::Row& row, typename Problem::Index number,
                            u32 slot) const {
    const u32 reached = slot < length ? slot : 0;
    Entry<Key> entry = is_input ? row.load(reached) : entries[number * length + reached];
    if (slot >= length) entry = padding_entry<Key>();
    return entry;
  }
};

/// Makes the next level, with a thread for each of its slots.
template <class Problem, bool is_input, int threads>
struct PlayRound {
  using Index = typename Problem::Index;
  using Key = typename Problem::Key;
  static constexpr int unroll = 8;

  struct Parameters {
    Problem problem;
    Level<Problem, is_input> level;
    Entry<Key>* result;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const auto& level = parameters.level;
    const Index at = block_index<Index>() * threads + threadIdx.x;
    const Index number = at / level.upper_length;
    const typename Problem::Row row(parameters.problem, number);
    grid_dependency_wait();
    if (number >= parameters.problem.rows.row_count()) return;

    Entry<Key> first = padding_entry<Key>();
    for (u64 slot = at % level.upper_length; slot < level.length;) {
      Entry<Key> held[unroll];
#pragma unroll
      for (int item = 0; item < unroll; ++item, slot += level.upper_length) {
        held[item] = level.load(row, number, slot < level.length ? slot : level.length);
      }
#pragma unroll
      for (int item = 0; item < unroll; ++item) {
        if (precedes(held[item], first)) first = held[item];
      }
    }
    parameters.result[at] = first;
  }
};

/// Sorts each row of a level, or with `has_winners` only what lies under the first entries of the
/// level above. The first entries go to `result`, or from level 0 to the outputs.
template <class Problem, bool is_input, bool has_winners, int threads, int members, int items>
struct SortRows {
  using Index = typename Problem::Index;
  using Key = typename Problem::Key;

  struct Parameters {
    Problem problem;
    Level<Problem, is_input> level;
    /// These two are [rows, kept].
    const Entry<Key>* winners;
    Entry<Key>* result;
    u32 candidates;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const auto& level = parameters.level;
    const u32 kept = parameters.problem.kept;
    const u32 member = threadIdx.x % members;
    const Index team = block_index<Index>() * (threads / members) + threadIdx.x / members;
    const bool exists = team < parameters.problem.rows.row_count();
    const Index number = exists ? team : 0;
    const typename Problem::Row row(parameters.problem, number);
    grid_dependency_wait();

    Entry<Key> held[items];
#pragma unroll
    for (int item = 0; item < items; ++item) {
      const u32 candidate = item * members + member;
      u32 slot = candidate;
      if constexpr (has_winners) {
        const u32 winner = parameters.winners[number * kept + candidate % kept].value;
        slot = winner % level.upper_length + candidate / kept * level.upper_length;
      }
      held[item] = level.load(row, number, candidate < parameters.candidates ? slot : level.length);
    }
    BitonicNetwork<Key, threads, members, items>::sort(held);
#pragma unroll
    for (int item = 0; item < items; ++item) {
      const u32 rank = item * members + member;
      if (!exists || rank >= kept) return;
      if constexpr (is_input) {
        row.store(rank, held[item]);
      } else {
        parameters.result[number * kept + rank] = held[item];
      }
    }
  }
};

}  // namespace tenslet
