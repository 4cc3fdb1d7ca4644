// Scatter without float atomics. The source's rows are sorted by index, so that those with one
// destination form a run, and the threads at the start of each run sum it, a packet each.
//
// So that a long run is not left to those few threads, a tree of partial sums lies over the sorted
// rows. A node of level l covers 16^l of them, and is worked out only if they lie in one run. A run
// is then at most 30 nodes from each level but the top.
//
// Few rows to a batch need no sort: each compares its index with all the others.
#pragma once

#include "operands.cuh"
#include "sort.cuh"

namespace tenslet {

/// The operands are the source, the indices, perhaps the addend, and the output. An entry's value
/// is a row of the source, and its key is the batch, then `index_bits` bits of the index. One out
/// of range has the index `size`.
template <class Operands, int rank>
struct ScatterProblem {
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;
  static constexpr int width = Operands::width;
  static constexpr bool has_addend = Operands::inputs > 2;
  using Sums = Vector<float, width>;

  Operands operands;
  typename Operands::template Layout<rank> batches;
  typename Operands::template Layout<1> columns;
  Index row_strides[Operands::position];
  Index size;
  Index index_bits;

  /// The index of a row, or `size` if it is out of range, and then `stray` receives it.
  TS_DEVICE Index index_of(Index batch, Index row, i64& stray) const {
    using Element = typename Operands::template Input<1>::Element;
    const auto* indices = static_cast<const Element*>(operands.addresses[1]);
    const i64 index = indices[batches.locate(batch).offsets[1] + row * row_strides[1]];
    if (static_cast<u64>(index) < size) return static_cast<Index>(index);
    stray = index;
    return size;
  }

  /// A packet of a batch's first row in every operand.
  TS_DEVICE Location locate(Index batch, Index packet) const {
    return columns.template locate<width>(packet).from(batches.locate(batch));
  }

  /// Moves a location to this row of the addend and of the output, and loads the addend.
  TS_DEVICE Packet begin_row(Location& location, Index index) const {
    static_for<Operands::position, 2>(
        [&](auto number) { location.offsets[number] += index * row_strides[number]; });
    if constexpr (has_addend) {
      return operands.template load<2>(location);
    } else {
      return {};
    }
  }

  /// Of the source. It is zeros, unless the row is `wanted`.
  TS_DEVICE Packet load_row(Location location, Index row, bool wanted) const {
    location.offsets[0] += row * row_strides[0];
    if (!wanted) location.count = 0;
    return operands.template load<0>(location);
  }

  TS_DEVICE static void add(const Packet& packet, Sums& sums) {
#pragma unroll
    for (int at = 0; at < width; ++at) sums[at] += Operands::template Input<0>::real(packet, at);
  }

  TS_DEVICE void finish_row(const Location& location, const Sums& sums,
                            const Packet& addend) const {
    const Packet result = Operands::template Output<0>::from_reals([&](int at) {
      if constexpr (has_addend) {
        return sums[at] + Operands::template Input<2>::real(addend, at);
      } else {
        return sums[at];
      }
    });
    operands.template store<0>(location, result);
  }
};

/// The whole sum for up to `threads` rows to a batch. A thread has one packet of one row, and a
/// block keeps the indices of its threads' batches in shared memory. Of the rows with one index,
/// the first adds the others to itself, in their order.
template <class Operands, int rank, int threads>
struct ScatterFew {
  using Problem = ScatterProblem<Operands, rank>;
  using Location = typename Operands::Location;
  using Keys = Vector<u32, 4>;
  static_assert(is_same<typename Operands::Index, u32>);
  static constexpr int mask_bits = 32;
  static constexpr int unroll = 8;

  struct Parameters {
    Problem problem;
    IndexFault* fault;
    Indexer indexer;
    Divisor<u32> count;
    /// The count, in whole `Keys`.
    Divisor<u32> pitch;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    // Batches of one row take the most room, and three of the longest take less.
    __shared__ Keys keys[threads];
    const Problem& problem = parameters.problem;
    const auto place_of = [&](u32 thread, u32& row, u32& packet) {
      u32 batch = blockIdx.x * threads + thread;
      packet = problem.columns.sizes[0].split(batch);
      row = parameters.count.split(batch);
      return batch;
    };
    u32 row;
    u32 packet;
    const u32 first_batch = place_of(0, row, packet);
    const u32 end_batch = min(place_of(threads - 1, row, packet) + 1, problem.batches.packets);
    const u32 batch = place_of(threadIdx.x, row, packet);
    Location location = problem.locate(batch, packet);
    grid_dependency_wait();

    const Packet own = problem.load_row(location, row, true);
    stage_indices(parameters, first_batch, end_batch, keys);
    __syncthreads();
    if (batch >= end_batch) return;
    const Keys* const others = keys + (batch - first_batch) * parameters.pitch.value / 4;
    const u32 index = others[row / 4][row % 4];
    if (index == problem.size) return;

    const Packet addend = problem.begin_row(location, index);
    typename Problem::Sums sums{};
    Problem::add(own, sums);
#pragma unroll 1
    for (u32 first = 0; first < parameters.count.value; first += mask_bits) {
      u32 matches = match(others + first / 4, parameters.count.value - first, index);
      if (matches != 0 && first + __ffs(matches) - 1 < row) return;
      if (row - first < mask_bits) matches &= matches - 1;
      add_rows(problem, location, first, matches, sums);
    }
    problem.finish_row(location, sums, addend);
  }

 private:
  /// A batch is padded with `size`, which matches no index that is in range.
  TS_DEVICE static void stage_indices(const Parameters& parameters, u32 first_batch, u32 end_batch,
                                      Keys* keys) {
    const Problem& problem = parameters.problem;
    i64 stray = 0;
#pragma unroll 1
    for (u32 at = threadIdx.x; at < (end_batch - first_batch) * parameters.pitch.value;
         at += threads) {
      u32 batch = at;
      const u32 row = parameters.pitch.split(batch);
      const bool exists = row < parameters.count.value;
      keys[at / 4][at % 4] =
          exists ? problem.index_of(first_batch + batch, row, stray) : problem.size;
    }
    if (stray != 0) report(parameters.fault, parameters.indexer, stray, problem.size);
  }

  /// A bit for each of the first keys that is `index`.
  TS_DEVICE static u32 match(const Keys* keys, u32 count, u32 index) {
    u32 matches = 0;
#pragma unroll
    for (int first = 0; first < mask_bits; first += 4) {
      if (first >= count) break;
      const Keys four = keys[first / 4];
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        if (four[at] == index) matches |= 1U << (first + at);
      }
    }
    return matches;
  }

  /// Adds the rows in a bit mask that starts at `first`.
  TS_DEVICE static void add_rows(const Problem& problem, const Location& location, u32 first,
                                 u32 rows, typename Problem::Sums& sums) {
#pragma unroll 1
    while (rows != 0) {
      Packet packets[unroll];
#pragma unroll
      for (Packet& packet : packets) {
        packet = problem.load_row(location, first + __ffs(rows) - 1, rows != 0);
        rows &= rows - 1;
      }
#pragma unroll
      for (const Packet& packet : packets) Problem::add(packet, sums);
    }
  }
};

/// The sort's first launch.
template <class Operands, int rank, class Pass>
struct ScatterEntries {
  using Index = typename Operands::Index;

  struct Parameters {
    ScatterProblem<Operands, rank> problem;
    IndexFault* fault;
    Indexer indexer;
    Divisor<Index> count;
    Pass pass;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const auto& problem = parameters.problem;
    i64 stray = 0;
    parameters.pass.template count_digits<true>([&](Index batch) {
      const Index row = parameters.count.split(batch);
      return Entry<Index>{batch << problem.index_bits | problem.index_of(batch, row, stray), row};
    });
    if (stray != 0) report(parameters.fault, parameters.indexer, stray, problem.size);
  }
};

/// Works out one level of the tree, or, as `finishes`, the output's rows that have a run.
template <class Operands, int rank, int threads, bool finishes>
struct ScatterSums {
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;
  using Problem = ScatterProblem<Operands, rank>;
  using Sums = typename Problem::Sums;
  static constexpr int width = Operands::width;
  static constexpr int fan_bits = 4;
  static constexpr int fan = 1 << fan_bits;
  static constexpr int unroll = 4;

  struct Parameters {
    Problem problem;
    const Entry<Index>* sorted;
    /// [nodes, packets] for level 1, then for level 2, and so on.
    Sums* tree;
    Index entries;
    /// The level to work out, or else the top one.
    Index level;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    Index node = block_index<Index>() * threads + threadIdx.x;
    const Index packet = parameters.problem.columns.sizes[0].split(node);
    grid_dependency_wait();
    if constexpr (finishes) {
      if (node < parameters.entries) finish_run(parameters, node, packet);
    } else {
      if (node < parameters.entries >> parameters.level * fan_bits)
        fill_node(parameters, node, packet);
    }
  }

 private:
  TS_DEVICE static void fill_node(const Parameters& parameters, Index node, Index packet) {
    const int shift = parameters.level * fan_bits;
    const Index key = parameters.sorted[node << shift].key;
    if (parameters.sorted[((node + 1) << shift) - 1].key != key) return;
    Sums sums{};
    if (parameters.level == 1) {
      add_rows(parameters, location_of(parameters, key, packet), node * fan, (node + 1) * fan,
               sums);
    } else {
      add_nodes(parameters, parameters.level - 1, packet, node * fan, (node + 1) * fan, sums);
    }
    nodes_of(parameters, parameters.level)[node * parameters.problem.columns.packets + packet] =
        sums;
  }

  TS_DEVICE static void finish_run(const Parameters& parameters, Index start, Index packet) {
    const auto& problem = parameters.problem;
    const Entry<Index> entry = parameters.sorted[start];
    const bool is_last = start + 1 == parameters.entries;
    const Index previous = parameters.sorted[start > 0 ? start - 1 : 0].key;
    const Index following = parameters.sorted[is_last ? start : start + 1].key;
    const Index index = entry.key & ((Index{1} << problem.index_bits) - 1);
    if ((start > 0 && previous == entry.key) || index == problem.size) return;

    Location location = location_of(parameters, entry.key, packet);
    const Packet addend = problem.begin_row(location, index);

    Sums sums{};
    if (is_last || following != entry.key) {
      Problem::add(problem.load_row(location, entry.value, true), sums);
    } else {
      add_run(parameters, location, packet, start, end_of_run(parameters, start + 1, entry.key),
              sums);
    }
    problem.finish_row(location, sums, addend);
  }

  /// Gallops from a position inside the run, and then bisects.
  TS_DEVICE static Index end_of_run(const Parameters& parameters, Index inside, Index key) {
    const auto holds = [&](Index at) {
      return at < parameters.entries && parameters.sorted[at].key == key;
    };
    Index step = 1;
    for (; holds(inside + step); step *= 2) inside += step;
    for (step /= 2; step > 0; step /= 2) {
      if (holds(inside + step)) inside += step;
    }
    return inside + 1;
  }

  /// Takes the ragged ends of the range at each level, and leaves the middle to the next.
  TS_DEVICE static void add_run(const Parameters& parameters, const Location& location,
                                Index packet, Index begin, Index end, Sums& sums) {
    for (int level = 0; begin < end; ++level) {
      Index low = ceil_div<Index>(begin, fan);
      Index high = end / fan;
      const bool climbs = level < parameters.level && low < high;
#pragma unroll 1
      for (int side = 0; side <= climbs; ++side) {
        const Index first = side == 0 ? begin : high * fan;
        const Index last = side == 0 && climbs ? low * fan : end;
        if (level == 0) {
          add_rows(parameters, location, first, last, sums);
        } else {
          add_nodes(parameters, level, packet, first, last, sums);
        }
      }
      begin = low;
      end = climbs ? high : low;
    }
  }

  TS_DEVICE static Location location_of(const Parameters& parameters, Index key, Index packet) {
    return parameters.problem.locate(key >> parameters.problem.index_bits, packet);
  }

  TS_DEVICE static Sums* nodes_of(const Parameters& parameters, int level) {
    Index before = 0;
#pragma unroll 1
    for (int lower = 1; lower < level; ++lower) before += parameters.entries >> lower * fan_bits;
    return parameters.tree + before * parameters.problem.columns.packets;
  }

  TS_DEVICE static void add_rows(const Parameters& parameters, const Location& location,
                                 Index begin, Index end, Sums& sums) {
#pragma unroll 1
    for (Index first = begin; first < end; first += unroll) {
      Index rows[unroll];
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        rows[iteration] =
            parameters.sorted[first + iteration < end ? first + iteration : first].value;
      }
      Packet packets[unroll];
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        packets[iteration] =
            parameters.problem.load_row(location, rows[iteration], first + iteration < end);
      }
#pragma unroll
      for (const Packet& packet : packets) Problem::add(packet, sums);
    }
  }

  TS_DEVICE static void add_nodes(const Parameters& parameters, int level, Index packet,
                                  Index begin, Index end, Sums& sums) {
    const Sums* const nodes = nodes_of(parameters, level) + packet;
#pragma unroll 1
    for (Index first = begin; first < end; first += unroll) {
      Sums terms[unroll] = {};
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        if (first + iteration < end)
          terms[iteration] = nodes[(first + iteration) * parameters.problem.columns.packets];
      }
#pragma unroll
      for (int at = 0; at < unroll * width; ++at) sums[at % width] += terms[at / width][at % width];
    }
  }
};

/// Copies the addend to the output, unless they are one, which only a launch can tell. The grid is
/// small, so that it then ends at once.
template <class Operands, int rank, int threads, int unroll>
struct ScatterCopy {
  using Index = typename Operands::Index;

  struct Parameters {
    Operands operands;
    typename Operands::template Layout<rank> layout;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    grid_dependency_wait();
    if (parameters.operands.addresses[0] == parameters.operands.addresses[1]) return;
    for (Index first = blockIdx.x * (threads * unroll) + threadIdx.x;
         first < parameters.layout.packets; first += gridDim.x * (threads * unroll)) {
      typename Operands::Location locations[unroll];
      Packet packets[unroll];
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        locations[iteration] =
            parameters.layout.template locate<Operands::width>(first + iteration * threads);
        packets[iteration] = parameters.operands.template load<0>(locations[iteration]);
      }
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        const Packet result = Operands::template Output<0>::from_reals(
            [&](int at) { return Operands::template Input<0>::real(packets[iteration], at); });
        parameters.operands.template store<0>(locations[iteration], result);
      }
    }
  }
};

}  // namespace tenslet
