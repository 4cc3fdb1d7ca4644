// Gather, walked as a Map is. All of a packet's elements share one index, so packets are wider than
// one element only where the indices are broadcast along them, as in an embedding lookup.
#pragma once

#include "operands.cuh"

namespace tenslet {

/// The operands are the source without its indexed axis, the indices, and the output.
template <class Operands, int rank, int threads, int unroll>
struct Gather {
  using Index = typename Operands::Index;
  using Spot = typename Operands::Spot;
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
    release_successor();
    const Index first = block_index<Index>() * (threads * unroll) + threadIdx.x;
    Spot spots[unroll];
#pragma unroll
    for (int turn = 0; turn < unroll; ++turn) {
      spots[turn] = parameters.layout.template locate<Operands::width>(first + turn * threads);
    }
    Operands::await_inputs(spots);

    // A packet that does not exist has the index zero, which is in range.
    Packet indices[unroll];
#pragma unroll
    for (int turn = 0; turn < unroll; ++turn) {
      indices[turn] = parameters.operands.template load<1>(spots[turn]);
    }
    Packet packets[unroll];
    i64 stray = 0;
#pragma unroll
    for (int turn = 0; turn < unroll; ++turn) {
      const i64 index = Indices::get(indices[turn], 0);
      Spot source = spots[turn];
      source.offsets[0] += static_cast<Index>(index) * parameters.stride;
      if (static_cast<u64>(index) >= parameters.size) {
        stray = index;
        source.count = 0;
      }
      packets[turn] = parameters.operands.template load<0>(source);
    }
#pragma unroll
    for (int turn = 0; turn < unroll; ++turn) {
      parameters.operands.template store<0>(spots[turn], packets[turn]);
    }
    if (stray != 0) report(parameters.fault, parameters.indexer, stray, parameters.size);
  }
};

}  // namespace tenslet
