// Softmax and its logarithm. A NaN or +inf makes the row's sum NaN, and with it the whole row.
#pragma once

#include "math.cuh"
#include "row.cuh"

namespace tenslet {

/// As accurate as an output of type `T` needs.
template <class T>
TS_DEVICE float exp_for(float x) {
  return is_half<T> ? math::fast_exp(x) : expf(x);
}

/// For rows that fit in registers. Each element costs one exponential.
template <class Row, bool logarithm>
struct Softmax {
  struct Parameters {
    typename Row::Parameters row;
    Traversal traversal;
  };
  using Input = typename Row::Operands::template Input<0>;

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    Row row(parameters.row, parameters.traversal);
    row.await();

    Packet packets[Row::iterations];
    row.template load<0>(packets);
    float values[Row::iterations][Row::width];
    float largest = -infinity();
    Row::for_each([&](int iteration, int at) {
      values[iteration][at] =
          row.holds(iteration, at) ? Input::real(packets[iteration], at) : -infinity();
      largest = fmaxf(largest, values[iteration][at]);
    });
    largest = Row::max(largest);

    float sum = 0;
    Row::for_each([&](int iteration, int at) {
      const float shifted = values[iteration][at] - largest;
      const float power = exp_for<typename Input::Element>(shifted);
      values[iteration][at] = logarithm ? shifted : power;
      sum += power;
    });
    sum = Row::sum(sum);

    const float factor = logarithm ? logf(sum) : 1 / sum;
    row.template store<0>([&](int iteration, int at) {
      return logarithm ? values[iteration][at] - factor : values[iteration][at] * factor;
    });
  }
};

using Chunk = Vector<u32, 4>;

/// The aligned packets that cover a contiguous row. It is their elements [first, last).
template <class T>
struct AlignedSpan {
  static constexpr int width = sizeof(Chunk) / sizeof(T);
  using Aligned = Accessor<T, Access::vector, width>;

  Chunk* chunks;
  int first;
  int last;
  int packets;

  TS_DEVICE AlignedSpan(void* base, u64 offset, int length) {
    T* const start = static_cast<T*>(base) + offset;
    first = reinterpret_cast<u64>(start) % sizeof(Chunk) / sizeof(T);
    last = first + length;
    packets = ceil_div(last, width);
    chunks = reinterpret_cast<Chunk*>(start - first);
  }
};

/// A thread's highest value so far, and its sum of exp(value - largest).
template <class T>
struct RunningSum {
  /// Finite, so that a run of -inf adds zeros and not NaN.
  float largest = -0x1.fffffep127F;
  float sum = 0;

  template <int count>
  TS_DEVICE void add(const float (&values)[count]) {
    const float previous = largest;
#pragma unroll
    for (const float value : values) largest = fmaxf(largest, value);
    float batch = 0;
#pragma unroll
    for (const float value : values) batch += exp_for<T>(value - largest);
    sum = sum * exp_for<T>(previous - largest) + batch;
  }

  /// Takes in this thread's share of a row's packets [begin, end), among a team of `members`. It
  /// loads `unroll` packets before it computes on any.
  template <int members, int unroll>
  TS_DEVICE void absorb(const AlignedSpan<T>& row, const Chunk* chunks, int begin, int end) {
    using Aligned = typename AlignedSpan<T>::Aligned;
    constexpr int width = AlignedSpan<T>::width;
    for (int first = begin + threadIdx.x % members; first < end; first += members * unroll) {
      float values[unroll * width];
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        const int at = first + iteration * members;
        const Packet packet = Aligned::load_whole(chunks + (at < end ? at : first));
#pragma unroll
        for (int element = 0; element < width; ++element) {
          values[iteration * width + element] = Aligned::real(packet, element);
        }
      }
      if (first == 0 || first + (unroll - 1) * members >= end - 1) {
        const int last = min(row.last, end * width);
#pragma unroll
        for (int at = 0; at < unroll * width; ++at) {
          const int place = (first + at / width * members) * width + at % width;
          if (place < row.first || place >= last) values[at] = -infinity();
        }
      }
      add(values);
    }
  }

  /// Gives each thread its whole team's maximum and sum.
  template <int threads, int members>
  TS_DEVICE void combine() {
    const float own = largest;
    largest = team_max<threads, members>(own);
    sum = team_sum<threads, members>(sum * exp_for<T>(own - largest));
  }
};

/// A long contiguous row, which a block reads once to sum and again to store. It is cut into
/// packets at multiples of 16 bytes, wherever it starts, and the output may start differently. As
/// many packets as fit wait in shared memory between the two passes, and any others are read twice.
/// Blocks that share a multiprocessor hide one another's loads.
template <class T, int threads>
class LongRow {
 public:
  using Span = AlignedSpan<T>;

  /// `capacity` is that of the dynamic shared memory, in packets.
  TS_DEVICE LongRow(const Span& input, int capacity)
      : input_(input), cached_(min(input.packets, capacity)) {}

  /// The first pass. It ends in a barrier, with every thread holding the whole row's maximum and
  /// sum.
  TS_DEVICE RunningSum<T> sum() const {
    for (int at = threadIdx.x; at < cached_; at += threads) {
      start_copy(cache() + at, input_.chunks + at);
    }
    RunningSum<T> running;
    running.template absorb<threads, unroll>(input_, input_.chunks, cached_, input_.packets);
    // A thread first reads only what it copied. The barriers in `combine` publish the rest.
    await_copies();
    running.template absorb<threads, unroll>(input_, cache(), 0, cached_);
    running.template combine<threads, threads>();
    return running;
  }

  /// One element, between the passes.
  TS_DEVICE T operator[](int element) const {
    const int at = input_.first + element;
    return reinterpret_cast<const T*>(at / width < cached_ ? cache() : input_.chunks)[at];
  }

  /// The second pass, which stores `function` of each element. The output may be the input.
  template <class Function>
  TS_DEVICE void store(const Span& output, Function function) const {
    // Output packet `at` starts `shift` elements into input packet `at - lag`. Clamping that number
    // changes only elements outside the row.
    const int lag = input_.first < output.first;
    const int shift = input_.first - output.first + lag * width;
    const auto fetch = [&](int at) {
      at = min(max(at, 0), input_.packets - 1);
      return Aligned::load_whole((at < cached_ ? cache() : input_.chunks) + at);
    };
    for (int first = threadIdx.x; first < output.packets; first += threads * unroll) {
      Packet packets[unroll];
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration)
        packets[iteration] = fetch(first + iteration * threads - lag);
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        const int at = first + iteration * threads;
        if (at >= output.packets) break;
        const Packet packet =
            shift == 0 ? packets[iteration] : join(packets[iteration], fetch(at - lag + 1), shift);
        const Packet result = Aligned::from_reals(
            [&](int element) { return function(Aligned::real(packet, element)); });
        Aligned::store_part(output.chunks + at, output.first - at * width, output.last - at * width,
                            result);
      }
    }
  }

 private:
  using Aligned = typename Span::Aligned;
  static constexpr int width = Span::width;
  /// Packets that a thread loads before it computes on any.
  static constexpr int unroll = 2;

  TS_DEVICE static Chunk* cache() {
    extern __shared__ Vector<u32, 4> row_cache[];
    return row_cache;
  }

  /// The packet that starts `shift` elements into `low`, and goes on in `high`. Registers cannot be
  /// indexed, so it moves by each of the shift's bits in turn.
  TS_DEVICE static Packet join(Packet low, const Packet& high, int shift) {
    const int bytes = shift * sizeof(T);
    u32(&words)[8] = low.words;
#pragma unroll
    for (int at = 0; at < 4; ++at) words[4 + at] = high.words[at];
#pragma unroll
    for (int at = 0; at < 6; ++at) words[at] = bytes & 8 ? words[at + 2] : words[at];
#pragma unroll
    for (int at = 0; at < 5; ++at) words[at] = bytes & 4 ? words[at + 1] : words[at];
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      words[at] = __funnelshift_r(words[at], words[at + 1], bytes % 4 * 8);
    }
    return low;
  }

  TS_DEVICE static void start_copy(Chunk* shared, const Chunk* global) {
#if __CUDA_ARCH__ >= 800
    const u32 address = __cvta_generic_to_shared(shared);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address),
                 "l"(__cvta_generic_to_global(global))
                 : "memory");
#else
    *shared = *global;
#endif
  }

  TS_DEVICE static void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  }

  Span input_;
  int cached_;
};

/// For long contiguous rows, a block to each.
template <class Operands, int rank, int threads, bool logarithm>
struct LongSoftmax {
  using Index = typename Operands::Index;
  using T = typename Operands::template Input<0>::Element;
  using Span = AlignedSpan<T>;

  struct Parameters {
    Operands operands;
    typename Operands::template Layout<rank> rows;
    int length;
    int capacity;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const auto row = parameters.rows.locate(block_index<Index>());
    const Span input(parameters.operands.addresses[0], row.offsets[0], parameters.length);
    const Span output(parameters.operands.addresses[1], row.offsets[1], parameters.length);
    const LongRow<T, threads> values(input, parameters.capacity);
    grid_dependency_wait();
    if (row.count == 0) return;

    const RunningSum<T> running = values.sum();
    const float factor = logarithm ? logf(running.sum) : 1 / running.sum;
    values.store(output, [&](float value) {
      const float shifted = value - running.largest;
      return logarithm ? shifted - factor : exp_for<T>(shifted) * factor;
    });
  }
};

}  // namespace tenslet
