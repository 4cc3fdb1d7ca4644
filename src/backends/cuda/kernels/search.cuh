// Search: a bisection for each value, with `unroll` of them in step in each thread. All take the
// same number of steps, so a warp never diverges, and L1 holds the levels that they share.
#pragma once

#include "operands.cuh"

namespace tenslet {

/// The operands are the first element of each value's sequence, the values, and the output. Their
/// packets are single elements, which are compared as `Value`.
template <class Operands, class Value, bool right, int rank, int threads, int unroll>
struct Search {
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;

  struct Parameters {
    Operands operands;
    /// Of a sequence.
    Index length;
    Index stride;
    typename Operands::template Layout<rank> layout;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const Index first = block_index<Index>() * (threads * unroll) + threadIdx.x;
    Location locations[unroll];
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      locations[iteration] = parameters.layout.locate(first + iteration * threads);
    }
    Operands::await_inputs(locations);

    Value values[unroll];
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      values[iteration] = load<1>(parameters, locations[iteration]);
    }
    // Each answer is in [count, count + left].
    u32 counts[unroll] = {};
#pragma unroll 1
    for (u32 left = parameters.length; left > 0; left /= 2) {
      const u32 step = left - left / 2;
      Value elements[unroll];
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        Location probe = locations[iteration];
        probe.offsets[0] += (counts[iteration] + step - 1) * parameters.stride;
        elements[iteration] = load<0>(parameters, probe);
      }
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        if (precedes(elements[iteration], values[iteration])) counts[iteration] += step;
      }
    }
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      parameters.operands.template store<0>(locations[iteration], Packet{{counts[iteration]}});
    }
  }

 private:
  template <int number>
  TS_DEVICE static Value load(const Parameters& parameters, const Location& location) {
    const Packet packet = parameters.operands.template load<number>(location);
    return bit_cast<Value>(Operands::template Input<number>::word(packet, 0));
  }

  /// NaN is greater than every number.
  TS_DEVICE static bool precedes(Value element, Value value) {
    if constexpr (right) {
      return element <= value || value != value;
    } else {
      return !(element >= value) && element == element;
    }
  }
};

}  // namespace tenslet
