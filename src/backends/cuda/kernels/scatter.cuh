// Scatter without float atomics. The source's rows are sorted by index, so that those with one
// destination form a run, and the threads at the start of each run sum it, a packet each.
//
// So that a long run is not left to those few threads, a tree of partial sums lies over the sorted
// rows. A node of level l covers 16^l of them, and is worked out only if they lie in one run. A run
// is then at most 30 nodes from each level but the top.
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

  Operands operands;
  typename Operands::template Layout<rank> batches;
  typename Operands::template Layout<1> columns;
  Index row_strides[Operands::position];
  Index size;
  Index index_bits;
};

/// The sort's first launch.
template <class Operands, int rank, class Pass>
struct ScatterEntries {
  using Index = typename Operands::Index;
  using Indices = typename Operands::template Input<1>::Element;

  struct Parameters {
    ScatterProblem<Operands, rank> problem;
    IndexFault* fault;
    Divisor<Index> count;
    Pass pass;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const auto& problem = parameters.problem;
    const auto* indices = static_cast<const Indices*>(problem.operands.addresses[1]);
    i64 stray = 0;
    parameters.pass.template count_digits<true>([&](Index batch) {
      const Index row = parameters.count.split(batch);
      const i64 index =
          indices[problem.batches.locate(batch).offsets[1] + row * problem.row_strides[1]];
      const bool in_range = static_cast<u64>(index) < problem.size;
      if (!in_range) stray = index;
      const Index kept = in_range ? static_cast<Index>(index) : problem.size;
      return Entry<Index>{batch << problem.index_bits | kept, row};
    });
    if (stray != 0) report(parameters.fault, Indexer::scatter, stray, problem.size);
  }
};

/// Works out one level of the tree, or, as `finishes`, the output's rows that have a run.
template <class Operands, int rank, int threads, bool finishes>
struct ScatterSums {
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;
  static constexpr int width = Operands::width;
  using Sums = Vector<float, width>;
  static constexpr int fan_bits = 4;
  static constexpr int fan = 1 << fan_bits;
  static constexpr int unroll = 4;
  static constexpr bool has_addend = Operands::inputs > 2;

  struct Parameters {
    ScatterProblem<Operands, rank> problem;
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
    static_for<Operands::position, 2>(
        [&](auto number) { location.offsets[number] += index * problem.row_strides[number]; });
    Packet addend;
    if constexpr (has_addend) addend = problem.operands.template load<2>(location);

    Sums sums{};
    if (is_last || following != entry.key) {
      add(load_row(parameters, location, entry.value, true), sums);
    } else {
      add_run(parameters, location, packet, start, end_of_run(parameters, start + 1, entry.key),
              sums);
    }
    const Packet result = Operands::template Output<0>::from_reals([&](int at) {
      if constexpr (has_addend)
        return sums[at] + Operands::template Input<2>::real(addend, at);
      else
        return sums[at];
    });
    problem.operands.template store<0>(location, result);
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
    const auto& problem = parameters.problem;
    return problem.columns.template locate<width>(packet).from(
        problem.batches.locate(key >> problem.index_bits));
  }

  TS_DEVICE static Sums* nodes_of(const Parameters& parameters, int level) {
    Index before = 0;
#pragma unroll 1
    for (int lower = 1; lower < level; ++lower) before += parameters.entries >> lower * fan_bits;
    return parameters.tree + before * parameters.problem.columns.packets;
  }

  /// Zeros, unless the row is `wanted`.
  TS_DEVICE static Packet load_row(const Parameters& parameters, Location location, Index row,
                                   bool wanted) {
    location.offsets[0] += row * parameters.problem.row_strides[0];
    if (!wanted) location.count = 0;
    return parameters.problem.operands.template load<0>(location);
  }

  TS_DEVICE static void add(const Packet& packet, Sums& sums) {
#pragma unroll
    for (int at = 0; at < width; ++at) sums[at] += Operands::template Input<0>::real(packet, at);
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
            load_row(parameters, location, rows[iteration], first + iteration < end);
      }
#pragma unroll
      for (const Packet& packet : packets) add(packet, sums);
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
