// Gather, walked as a Map is. All of a packet's elements share one index, so packets are wider than
// one element only where the indices are broadcast along them, as in an embedding lookup.
#pragma once

#include "operands.cuh"

namespace tenslet {

/// The operands are the source without its indexed axis, the indices, and the output.
template <class Operands, int rank, int threads, int unroll>
struct Gather {
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;
  using Source = typename Operands::template Input<0>;
  using Indices = typename Operands::template Input<1>;
  static_assert(is_same<Source, typename Operands::template Output<0>>);

  struct Parameters {
    Operands operands;
    IndexFault* fault;
    /// Of the indexed axis.
    u64 size;
    Index stride;
    typename Operands::template Layout<rank> layout;
    Indexer indexer;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const Index first = block_index<Index>() * (threads * unroll) + threadIdx.x;
    Location locations[unroll];
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      locations[iteration] =
          parameters.layout.template locate<Operands::width>(first + iteration * threads);
    }
    Operands::await_inputs(locations);

    // A packet that does not exist has the index zero, which is in range.
    Packet indices[unroll];
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      indices[iteration] = parameters.operands.template load<1>(locations[iteration]);
    }
    Packet packets[unroll];
    i64 stray = 0;
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      const i64 index = Indices::get(indices[iteration], 0);
      Location source = locations[iteration];
      source.offsets[0] += static_cast<Index>(index) * parameters.stride;
      if (static_cast<u64>(index) >= parameters.size) {
        stray = index;
        source.count = 0;
      }
      packets[iteration] = parameters.operands.template load<0>(source);
    }
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      parameters.operands.template store<0>(locations[iteration], packets[iteration]);
    }
    if (stray != 0) report(parameters.fault, parameters.indexer, stray, parameters.size);
  }
};

}  // namespace tenslet
