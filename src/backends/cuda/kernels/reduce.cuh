// Reduce. A team of threads walks the reduced axes for one packet of outputs, with `unroll` loads
// in flight in each thread. Blocks along y split that walk, and each writes partial results of its
// own for a second launch to reduce.
#pragma once

#include "math.cuh"
#include "operands.cuh"
#include "team_reduce.cuh"

namespace tenslet {

template <class T>
TS_DEVICE T lowest() {
  if constexpr (is_same<T, float>) {
    return -infinity();
  } else if constexpr (is_same<T, i64>) {
    return -0x7fffffffffffffffLL - 1;
  } else {
    return -0x7fffffff - 1;
  }
}

// A reducer is a struct of the words that a prologue gives, and that the outputs receive.

template <class T>
struct Sum {
  T value;

  TS_DEVICE static Sum identity() { return {0}; }
  TS_DEVICE static Sum combine(Sum a, Sum b) { return {math::add(a.value, b.value)}; }
};

template <class T>
struct Product {
  T value;

  TS_DEVICE static Product identity() { return {1}; }
  TS_DEVICE static Product combine(Product a, Product b) {
    return {math::multiply(a.value, b.value)};
  }
};

/// Several sums of floats, in one pass over their inputs.
template <int count>
struct Sums {
  float values[count];

  TS_DEVICE static Sums identity() { return {}; }
  TS_DEVICE static Sums combine(Sums a, Sums b) {
#pragma unroll
    for (int at = 0; at < count; ++at) a.values[at] = math::add(a.values[at], b.values[at]);
    return a;
  }
};

template <class T>
struct Max {
  T value;

  TS_DEVICE static Max identity() { return {lowest<T>()}; }
  TS_DEVICE static Max combine(Max a, Max b) { return {math::maximum(a.value, b.value)}; }
};

template <class T>
struct Min {
  T value;

  /// Infinity, or the highest integer.
  TS_DEVICE static Min identity() { return {-(lowest<T>() + 1)}; }
  TS_DEVICE static Min combine(Min a, Min b) { return {math::minimum(a.value, b.value)}; }
};

/// NaN beats any number, and the lower label wins a tie.
template <class T>
struct Argmax {
  /// It fills a word, which is wide beside an i64.
  typename TypeList<i32, i64>::template At<is_same<T, i64>> label;
  T value;

  TS_DEVICE static Argmax identity() { return {0x7fffffff, lowest<T>()}; }
  TS_DEVICE static Argmax combine(Argmax a, Argmax b) {
    const bool a_holds = a.value >= b.value || a.value != a.value;
    const bool b_holds = b.value >= a.value || b.value != b.value;
    return a_holds && (!b_holds || a.label < b.label) ? a : b;
  }
};

/// Which axis packets and neighbouring threads lie along: whichever is contiguous in memory.
enum class Along { reduced, kept };

/// The inputs in the bit mask `held` do not vary along the reduced axes, and are loaded once.
template <class Operands, class Prologue, class Reducer, Along along, int kept_rank,
          int reduced_rank, int threads, int members, int unroll, u32 held>
struct Reduce {
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;
  struct Words {
    typename Prologue::Output words[sizeof(Reducer) / sizeof(typename Prologue::Output)];
  };
  static constexpr int teams = threads / members;
  static constexpr int kept_width = along == Along::kept ? Operands::width : 1;
  static constexpr int reduced_width = Operands::width / kept_width;

  struct Parameters {
    Operands operands;
    typename Operands::template Layout<kept_rank> kept;
    typename Operands::template Layout<reduced_rank> reduced;
    /// From one split's outputs to the next one's.
    Index split_stride;
    Traversal traversal;
    /// These make a sum of floats a mean, or are one. Each term is multiplied by the first.
    float gain;
    float divisor;
    Scalars<Prologue::scalar_count> scalars;
  };

  /// A running result for each output in a packet.
  struct Totals {
    Reducer totals[kept_width];

    TS_DEVICE static Totals identity() {
      Totals result;
#pragma unroll
      for (Reducer& total : result.totals) total = Reducer::identity();
      return result;
    }

    TS_DEVICE static Totals combine(Totals a, const Totals& b) {
#pragma unroll
      for (int at = 0; at < kept_width; ++at) {
        a.totals[at] = Reducer::combine(a.totals[at], b.totals[at]);
      }
      return a;
    }
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    constexpr int stride = along == Along::kept ? teams : 1;
    const int member = threadIdx.x / stride % members;
    const int team = along == Along::kept ? threadIdx.x % teams : threadIdx.x / members;
    const Location kept = parameters.kept.template locate<kept_width>(
        block_index<Index>(parameters.traversal) * teams + team);
    grid_dependency_wait();

    Packets<Operands::inputs> constants{};
    if constexpr (held != 0)
      parameters.operands.template load_others<~held>(kept, constants, constants);

    constexpr Index batch = members * unroll;
    Totals totals = Totals::identity();
#pragma unroll 1
    for (Index first = blockIdx.y * batch + member; first < parameters.reduced.packets;
         first += gridDim.y * batch) {
      // Summing each batch apart keeps the chain of roundings short.
      totals = Totals::combine(totals, reduce_batch(parameters, kept, constants, first));
    }
    totals = team_reduce<threads, members, stride>(
        totals, [](const Totals& a, const Totals& b) { return Totals::combine(a, b); });
    if (member == 0) store(parameters, kept, totals);
  }

 private:
  TS_DEVICE static Totals reduce_batch(const Parameters& parameters, const Location& kept,
                                       const Packet* constants, Index first) {
    Location locations[unroll];
    Packets<Operands::inputs> inputs[unroll];
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      const Location reduced =
          parameters.reduced.template locate<reduced_width>(first + iteration * members);
      locations[iteration] = along == Along::kept ? kept.from(reduced) : reduced.from(kept);
      parameters.operands.template load_others<held>(locations[iteration], inputs[iteration],
                                                     constants);
    }
    // Otherwise each load may sink to its use, and wait for the one before.
    scheduling_fence();
    Totals result = Totals::identity();
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
#pragma unroll
      for (int at = 0; at < Operands::width; ++at) {
        Words words;
        Operands::template evaluate<Prologue>(locations[iteration], inputs[iteration], at,
                                              parameters.scalars.words, words.words);
        auto term = bit_cast<Reducer>(words);
        if constexpr (is_same<Reducer, Sum<float>>) term.value *= parameters.gain;
        Reducer& total = result.totals[at % kept_width];
        // Outputs past the end of the kept axis are never stored, so they need no mask.
        if (at % reduced_width < locations[iteration].count) total = Reducer::combine(total, term);
      }
    }
    return result;
  }

  TS_DEVICE static void store(const Parameters& parameters, Location kept, Totals result) {
    if constexpr (is_same<Reducer, Sum<float>>) {
#pragma unroll
      for (Reducer& total : result.totals) total.value /= parameters.divisor;
    }
    static_for<Operands::outputs>([&](auto number) {
      using Output = typename Operands::template Output<number.value>;
      const Packet packet = Output::from_words(
          [&](int at) { return bit_cast<Words>(result.totals[at]).words[number]; });
      kept.offsets[Operands::inputs + number] += blockIdx.y * parameters.split_stride;
      parameters.operands.template store<number.value>(kept, packet);
    });
  }
};

}  // namespace tenslet
