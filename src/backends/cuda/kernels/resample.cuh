// Resample. A thread takes one packet from each of `unroll` lines that have the same taps, such as
// rows or channels, and so reads the table once for them all. It has `batch` taps in flight. As in
// Gather, packets are wider than one element only where the table is broadcast along them.
#pragma once

#include "operands.cuh"

namespace tenslet {

/// The operands are the source, the indices and the weights, each without its last axis, and the
/// output. With `skips_zeros`, a tap whose weight is zero is not read.
template <class Operands, int rank, int threads, int unroll, int batch, bool skips_zeros>
struct Resample {
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;
  static constexpr int width = Operands::width;

  struct Parameters {
    Operands operands;
    Index taps;
    /// Along the last axis of each input.
    Index strides[Operands::inputs];
    typename Operands::template Layout<1> lines;
    /// The other axes.
    typename Operands::template Layout<rank> line;
    Divisor<Index> line_packets;
    Traversal traversal;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    Index group = block_index<Index>(parameters.traversal) * threads + threadIdx.x;
    const Location within =
        parameters.line.template locate<width>(parameters.line_packets.split(group));
    Location locations[unroll];
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      locations[iteration] = within.from(parameters.lines.locate(group * unroll + iteration));
    }
    Operands::await_inputs(locations);

    float sums[unroll][width] = {};
#pragma unroll 1
    for (Index first = 0; first < parameters.taps; first += batch) {
      add_taps(parameters, locations, first, sums);
    }
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      const Packet result =
          Operands::template Output<0>::from_reals([&](int at) { return sums[iteration][at]; });
      parameters.operands.template store<0>(locations[iteration], result);
    }
  }

 private:
  TS_DEVICE static void add_taps(const Parameters& parameters, const Location (&locations)[unroll],
                                 Index first, float (&sums)[unroll][width]) {
    // Past the last tap, the index and the weight are zero.
    Index indices[batch];
    float weights[batch];
#pragma unroll
    for (int tap = 0; tap < batch; ++tap) {
      Location entry = locations[0];
      entry.offsets[1] += (first + tap) * parameters.strides[1];
      entry.offsets[2] += (first + tap) * parameters.strides[2];
      if (first + tap >= parameters.taps) entry.count = 0;
      indices[tap] =
          Operands::template Input<1>::get(parameters.operands.template load<1>(entry), 0);
      weights[tap] =
          Operands::template Input<2>::get(parameters.operands.template load<2>(entry), 0);
    }
    Packet packets[batch][unroll];
#pragma unroll
    for (int tap = 0; tap < batch; ++tap) {
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        Location source = locations[iteration];
        source.offsets[0] += indices[tap] * parameters.strides[0];
        if (skips_zeros && weights[tap] == 0) source.count = 0;
        packets[tap][iteration] = parameters.operands.template load<0>(source);
      }
    }
    // Otherwise each load may sink to its use, and wait for the one before.
    scheduling_fence();
#pragma unroll
    for (int tap = 0; tap < batch; ++tap) {
#pragma unroll
      for (int at = 0; at < unroll * width; ++at) {
        const float value = Operands::template Input<0>::real(packets[tap][at / width], at % width);
        float& sum = sums[at / width][at % width];
        sum = fmaf(value, weights[tap], sum);
      }
    }
  }
};

}  // namespace tenslet
