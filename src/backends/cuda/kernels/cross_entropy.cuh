// Cross-entropy in one pass. A team of `members` threads streams a row, each thread keeping its
// largest logit and its sum of exponentials. A `contiguous` row is read in aligned 16-byte chunks,
// wherever it starts, and any other element by element.
#pragma once

#include "softmax.cuh"

namespace tenslet {

/// The operands are the logits, then the targets and the three outputs, broadcast along the row.
template <class Operands, int rank, int threads, int members, bool contiguous>
struct CrossEntropy {
  using Index = typename Operands::Index;
  using T = typename Operands::template Input<0>::Element;
  /// Chunks or elements that a thread loads before it computes on any.
  static constexpr int unroll = contiguous ? 4 : 8;

  struct Parameters {
    Operands operands;
    IndexFault* fault;
    i64 ignored;
    typename Operands::template Layout<rank> rows;
    Index length;
    Index stride;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    // Teams past the last row read it again, and store nothing.
    const Index number = block_index<Index>() * (threads / members) + threadIdx.x / members;
    const bool exists = number < parameters.rows.packets;
    const auto row = parameters.rows.locate(exists ? number : parameters.rows.packets - 1);
    const T* const logits =
        static_cast<const T*>(parameters.operands.addresses[0]) + row.offsets[0];
    grid_dependency_wait();

    const Packet chosen = parameters.operands.template load<1>(row);
    RunningSum<T> running;
    if constexpr (contiguous) {
      const AlignedSpan<T> span(parameters.operands.addresses[0], row.offsets[0],
                                parameters.length);
      running.template absorb<members, unroll>(span, span.chunks, 0, span.packets);
    } else {
      for (Index first = threadIdx.x % members; first < parameters.length;
           first += members * unroll) {
        float values[unroll];
#pragma unroll
        for (int iteration = 0; iteration < unroll; ++iteration) {
          const Index at = first + iteration * members;
          values[iteration] =
              to_float(logits[(at < parameters.length ? at : first) * parameters.stride]);
          if (at >= parameters.length) values[iteration] = -infinity();
        }
        running.add(values);
      }
    }

    const i64 target = Operands::template Input<1>::get(chosen, 0);
    const bool in_range = static_cast<u64>(target) < parameters.length;
    const float logit =
        to_float(logits[in_range ? static_cast<Index>(target) * parameters.stride : 0]);
    running.template combine<threads, members>();
    if (!exists || threadIdx.x % members != 0) return;

    const bool counts = target != parameters.ignored;
    const float log_sum = logf(running.sum);
    const float loss = counts && in_range ? (running.largest - logit) + log_sum : 0;
    const Packet results[] = {
        {__float_as_uint(loss)}, {__float_as_uint(running.largest)}, {__float_as_uint(log_sum)}};
    parameters.operands.store_all(row, results);
    if (counts && !in_range)
      report(parameters.fault, Indexer::cross_entropy, target, parameters.length);
  }
};

/// The same with the logits' gradient, for long contiguous rows, a block to each. The losses'
/// gradient is a third input, and the logits' a fourth output, which may take their place.
template <class Operands, int rank, int threads>
struct LongCrossEntropy {
  using Index = typename Operands::Index;
  using T = typename Operands::template Input<0>::Element;
  using Span = AlignedSpan<T>;
  static constexpr int gradient = Operands::inputs + 3;

  struct Parameters {
    Operands operands;
    typename Operands::template Layout<rank> rows;
    int length;
    int capacity;
    IndexFault* fault;
    i64 ignored;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const Operands& operands = parameters.operands;
    const auto row = parameters.rows.locate(block_index<Index>());
    const Span input(operands.addresses[0], row.offsets[0], parameters.length);
    const Span output(operands.addresses[gradient], row.offsets[gradient], parameters.length);
    const LongRow<T, threads> logits(input, parameters.capacity);
    grid_dependency_wait();
    if (row.count == 0) return;

    // Nothing waits for these two until the row has been summed.
    const Packet chosen = operands.template load<1>(row);
    const Packet given = operands.template load<2>(row);
    const RunningSum<T> running = logits.sum();

    const i64 target = Operands::template Input<1>::get(chosen, 0);
    const bool in_range = static_cast<u64>(target) < parameters.length;
    const bool counts = target != parameters.ignored && in_range;
    const int place = counts ? static_cast<int>(target) : 0;
    const float logit = to_float(logits[place]);
    const float scale = counts ? Operands::template Input<2>::real(given, 0) : 0;
    const float factor = scale / running.sum;
    // The target's logit has been read before any thread stores over it, and its gradient is stored
    // after all the others, so that no element has to ask whether it is the target.
    __syncthreads();
    logits.store(output, [&](float value) {
      return scale == 0 ? 0 : exp_for<T>(value - running.largest) * factor;
    });
    __syncthreads();
    if (threadIdx.x != 0) return;

    const float log_sum = logf(running.sum);
    const float loss = counts ? (running.largest - logit) + log_sum : 0;
    if (scale != 0) {
      reinterpret_cast<T*>(output.chunks)[output.first + place] =
          from_word<T>(__float_as_uint((expf(-loss) - 1) * scale));
    }
    operands.template store<0>(row, {__float_as_uint(loss)});
    operands.template store<1>(row, {__float_as_uint(running.largest)});
    operands.template store<2>(row, {__float_as_uint(log_sum)});
    if (target != parameters.ignored && !in_range) {
      report(parameters.fault, Indexer::cross_entropy, target, parameters.length);
    }
  }
};

}  // namespace tenslet
