// The two passes of ir/indexed_write.hpp, each with a thread for one packet. All of a packet's
// elements share one index.
#pragma once

#include "operands.cuh"

namespace tenslet {

/// The operands are the indices, the source's rows as a counter, and the notes. A first launch
/// clears the notes that the second then raises.
template <class Operands, int rank, int threads>
struct NoteWriters {
  using Index = typename Operands::Index;

  struct Parameters {
    Operands operands;
    u64 size;
    typename Operands::template Layout<rank> layout;
    u32 clears;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const auto location = parameters.layout.locate(block_index<Index>() * threads + threadIdx.x);
    grid_dependency_wait();
    const u64 index =
        Operands::template Input<0>::get(parameters.operands.template load<0>(location), 0);
    if (location.count == 0 || index >= parameters.size) return;
    int* note = static_cast<int*>(parameters.operands.addresses[2]) + location.offsets[2] + index;
    if (parameters.clears) {
      *note = 0;
    } else {
      atomicMax(note, static_cast<int>(location.offsets[1]));
    }
  }
};

/// The operands are the source, the indices, the notes, the source's rows as a counter, and the
/// output. Without `may_repeat` there are no notes.
template <class Operands, int rank, int threads, bool may_repeat>
struct IndexedWrite {
  using Index = typename Operands::Index;

  struct Parameters {
    Operands operands;
    IndexFault* fault;
    Indexer indexer;
    u64 size;
    Index row_stride;
    typename Operands::template Layout<rank> layout;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const Operands& operands = parameters.operands;
    auto location = parameters.layout.template locate<Operands::width>(
        block_index<Index>() * threads + threadIdx.x);
    grid_dependency_wait();
    if (location.count == 0) return;
    const Packet read = operands.template load<0>(location);
    const i64 index = Operands::template Input<1>::get(operands.template load<1>(location), 0);
    if (static_cast<u64>(index) >= parameters.size) {
      return report(parameters.fault, parameters.indexer, index, parameters.size);
    }
    if constexpr (may_repeat) {
      const int* notes = static_cast<const int*>(operands.addresses[2]) + location.offsets[2];
      if (notes[index] != location.offsets[3]) return;
    }
    Packet written{};
#pragma unroll
    for (int at = 0; at < Operands::width; ++at) {
      Operands::template Output<0>::set(written, at, Operands::template Input<0>::get(read, at));
    }
    location.offsets[4] += static_cast<Index>(index) * parameters.row_stride;
    operands.template store<0>(location, written);
  }
};

}  // namespace tenslet
