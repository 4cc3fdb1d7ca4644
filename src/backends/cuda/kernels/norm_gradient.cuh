// The gradients of layer and RMS norm, for rows that fit in registers, in one pass over memory.
//
// Blocks are persistent. A team takes row after row, loading the next while it works on this one,
// and each thread keeps its columns' sums for the weight and the bias in registers. Those of the
// output are in shared memory, since no registers are left. At the end a block writes one row of
// partial sums for each, and `SumPartials` adds the blocks' rows.
#pragma once

#include "norm.cuh"

namespace tenslet {

/// The inputs are x, the gradient, and those present of the weight, the bias and the addend. The
/// outputs are x's gradient, and perhaps the norm's result.
template <class Row, bool centred, bool has_weight, bool has_bias, bool has_addend,
          bool wants_weight, bool wants_bias, bool wants_sums>
struct NormGradient {
  using Operands = typename Row::Operands;
  using Index = typename Row::Index;
  using Values = typename Row::Values;
  using Share = Packet[Row::iterations];
  static constexpr int x = 0;
  static constexpr int gradient = 1;
  static constexpr int weight = 2;
  static constexpr int bias = weight + has_weight;
  static constexpr int addend = bias + has_bias;
  static constexpr bool wants_result = Operands::outputs > 1;
  /// A value for each place of each thread. The padding spreads a packet's elements over the banks.
  using Staged = float[Row::iterations][Row::width][Row::threads + warp_size / Row::width];

  struct Parameters {
    typename Row::Parameters row;
    /// [those wanted of the three sums, blocks, length]
    float* partials;
    float epsilon;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    __shared__ Staged staged;
    launch_dependents();
    if constexpr (wants_sums) {
      Row::for_each([&](int iteration, int at) { staged[iteration][at][threadIdx.x] = 0; });
    }
    const Index step = gridDim.x * Row::teams;
    const Index team = threadIdx.x / Row::members;
    const Row first_row(parameters.row, Traversal{});
    grid_dependency_wait();

    Share weights;
    Share next_xs;
    Share next_gradients;
    first_row.template load<x>(next_xs);
    first_row.template load<gradient>(next_gradients);
    if constexpr (has_weight) first_row.template load<weight>(weights);

    Values weight_sums = {};
    Values bias_sums = {};
    for (Index first = blockIdx.x * Row::teams; first < parameters.row.rows.packets;
         first += step) {
      const Row row(parameters.row, first + team);
      Values ys;
      Values gradients;
      Row::for_each([&](int iteration, int at) {
        ys[iteration][at] = row.holds(iteration, at) ? real<x>(next_xs, iteration, at) : 0;
        gradients[iteration][at] = real<gradient>(next_gradients, iteration, at);
      });

      Share addends;
      if constexpr (has_addend) row.template load<addend>(addends);
      const Row next_row(parameters.row, first + team + step);
      next_row.template load<x>(next_xs);
      next_row.template load<gradient>(next_gradients);
      // Otherwise the loads sink to their first use.
      scheduling_fence();

      const auto norm = Standardizer<Row, centred>::of(row, ys, parameters.epsilon);
      const float scale = norm.scale * (norm.unit * Row::length);
      Row::for_each([&](int iteration, int at) {
        ys[iteration][at] = (ys[iteration][at] - norm.mean) * norm.scale;
      });
      if constexpr (wants_result) store_result(row, ys, weights);
      if (row.exists()) {
        Row::for_each([&](int iteration, int at) {
          if constexpr (wants_weight)
            weight_sums[iteration][at] += gradients[iteration][at] * ys[iteration][at];
          if constexpr (wants_bias) bias_sums[iteration][at] += gradients[iteration][at];
        });
      }

      // With y the normalised row and g its gradient, x's is (g - mean(g) - y mean(g y)) scale,
      // where RMS norm lacks the second term. All is divided by the length until the last multiply,
      // so that nothing overflows before it.
      constexpr float per_element = 1.0F / Row::length;
      float2 means{0, 0};
      Row::for_each([&](int iteration, int at) {
        float& g = gradients[iteration][at];
        g *= per_element;
        if constexpr (has_weight) g *= real<weight>(weights, iteration, at);
        if (!row.holds(iteration, at)) g = 0;
        if constexpr (centred) means.x += g;
        means.y += g * ys[iteration][at];
      });
      means = Row::sum(means);
      const float offset = centred ? means.x * per_element : 0;
      const float slope = means.y * per_element;
      row.template store<0>([&](int iteration, int at) {
        float result = (gradients[iteration][at] - offset - ys[iteration][at] * slope) * scale;
        if constexpr (has_addend) result += real<addend>(addends, iteration, at);
        if constexpr (wants_sums) staged[iteration][at][threadIdx.x] += result;
        return result;
      });
    }

    const auto partials = [&](int number) {
      return parameters.partials + (number * gridDim.x + blockIdx.x) * Row::length;
    };
    if constexpr (wants_sums) add_teams(staged, partials(wants_weight + wants_bias));
    if constexpr (wants_weight) add_teams(weight_sums, staged, partials(0));
    if constexpr (wants_bias) add_teams(bias_sums, staged, partials(wants_weight));
  }

 private:
  template <int number>
  TS_DEVICE static float real(const Share& packets, int iteration, int at) {
    return Operands::template Input<number>::real(packets[iteration], at);
  }

  /// The bias comes from the cache each time, so that it holds no registers between rows.
  TS_DEVICE static void store_result(const Row& row, const Values& ys, const Share& weights) {
    Share biases;
    if constexpr (has_bias) row.template load<bias>(biases);
    row.template store<1>([&](int iteration, int at) {
      float value = ys[iteration][at];
      if constexpr (has_weight) value *= real<weight>(weights, iteration, at);
      if constexpr (has_bias) value += real<bias>(biases, iteration, at);
      return value;
    });
  }

  TS_DEVICE static void add_teams(const Values& sums, Staged& staged, float* partials) {
    __syncthreads();
    Row::for_each(
        [&](int iteration, int at) { staged[iteration][at][threadIdx.x] = sums[iteration][at]; });
    add_teams(staged, partials);
  }

  /// Adds the teams' sums in order, into this block's row of partial sums.
  TS_DEVICE static void add_teams(const Staged& staged, float* partials) {
    __syncthreads();
    for (int column = threadIdx.x; column < Row::length; column += Row::threads) {
      const int packet = column / Row::width;
      const float* terms = staged[packet / Row::members][column % Row::width];
      float total = 0;
#pragma unroll 16
      for (int team = 0; team < Row::teams; ++team) {
        total += terms[team * Row::members + packet % Row::members];
      }
      partials[column] = total;
    }
  }
};

/// Sums `count` rows of each f32 input, which lie the row's length apart, into the output of the
/// same number. A block takes a warp's width of columns, and its warps share the rows.
template <class Operands, int threads>
struct SumPartials {
  static constexpr int warps = threads / warp_size;
  static constexpr int unroll = 8;

  struct Parameters {
    Operands operands;
    typename Operands::template Layout<1> columns;
    int count;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const auto location =
        parameters.columns.locate(blockIdx.x * warp_size + threadIdx.x % warp_size);
    grid_dependency_wait();

    float totals[Operands::inputs] = {};
    for (int first = threadIdx.x / warp_size; first < parameters.count; first += warps * unroll) {
      Packet packets[unroll][Operands::inputs];
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        const int row = first + iteration * warps;
        auto moved = location;
        static_for<Operands::inputs>(
            [&](auto number) { moved.offsets[number] += row * parameters.columns.length; });
        if (row >= parameters.count) moved.count = 0;
        parameters.operands.load_all(moved, packets[iteration]);
      }
#pragma unroll
      for (int iteration = 0; iteration < unroll; ++iteration) {
        static_for<Operands::inputs>([&](auto number) {
          totals[number] +=
              Operands::template Input<number.value>::real(packets[iteration][number], 0);
        });
      }
    }
    static_for<Operands::outputs>([&](auto number) {
      using Output = typename Operands::template Output<number.value>;
      const float total = team_reduce<threads, warps, warp_size>(
          totals[number], [](float a, float b) { return a + b; });
      if (threadIdx.x >= warp_size) return;
      parameters.operands.template store<number.value>(
          location, Output::from_reals([&](int) { return total; }));
    });
  }
};

}  // namespace tenslet
