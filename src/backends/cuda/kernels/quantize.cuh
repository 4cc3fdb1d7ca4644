// Quantizing rows that fit in registers, perhaps after a norm. A row is read once, and its FP8
// elements and its scale are written in the same pass.
#pragma once

#include "norm.cuh"

namespace tenslet {

/// The inputs are x and those present of the norm's weight and bias. The outputs are the data, the
/// scales and perhaps the norm's result.
template <class Row, bool has_norm, bool centred, bool has_weight, bool has_bias>
struct Quantize {
  using Operands = typename Row::Operands;
  using Values = typename Row::Values;
  using Inputs = Packet[Operands::inputs][Row::iterations];
  using Code = typename Operands::template Output<0>::Element;
  static constexpr int weight = 1;
  static constexpr int bias = weight + has_weight;

  struct Parameters {
    typename Row::Parameters row;
    Traversal traversal;
    /// The norm's epsilon.
    Scalars<has_norm> scalars;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    Row row(parameters.row, parameters.traversal);
    row.await();

    Inputs inputs;
    static_for<Operands::inputs>(
        [&](auto number) { row.template load<number.value>(inputs[number]); });
    // Otherwise the loads of the weight and the bias sink to their first use.
    scheduling_fence();

    Values values;
    Row::for_each([&](int iteration, int at) {
      values[iteration][at] = row.holds(iteration, at) ? input<0>(inputs, iteration, at) : 0;
    });
    if constexpr (has_norm) {
      normalize(row, inputs, __uint_as_float(parameters.scalars.words[0]), values);
    }

    const float scale = math::maximum(absmax_of(row, values) / fp8_limit<Code>, least_scale);
    const float reciprocal = 1 / scale;
    row.template store<0>(
        [&](int iteration, int at) { return values[iteration][at] * reciprocal; });
    row.template store_one<1>(scale);
  }

 private:
  static constexpr float least_scale = 0x1p-126F;

  template <int number>
  TS_DEVICE static float input(const Inputs& inputs, int iteration, int at) {
    return Operands::template Input<number>::real(inputs[number][iteration], at);
  }

  TS_DEVICE static void normalize(const Row& row, const Inputs& inputs, float epsilon,
                                  Values& values) {
    const auto norm = Standardizer<Row, centred>::of(row, values, epsilon);
    Row::for_each([&](int iteration, int at) {
      float& value = values[iteration][at];
      value = (value - norm.mean) * norm.scale;
      if constexpr (has_weight) value *= input<weight>(inputs, iteration, at);
      if constexpr (has_bias) value += input<bias>(inputs, iteration, at);
    });
    if constexpr (Operands::outputs > 2) {
      using Result = typename Operands::template Output<2>::Element;
      row.template store<2>([&](int iteration, int at) { return values[iteration][at]; });
      Row::for_each([&](int iteration, int at) {
        values[iteration][at] = math::round_to<Result>(values[iteration][at]);
      });
    }
  }

  /// The row's largest magnitude. NaN wins.
  TS_DEVICE static float absmax_of(const Row& row, const Values& values) {
    float absmax = 0;
    Row::for_each([&](int iteration, int at) {
      if (row.holds(iteration, at)) absmax = math::maximum(absmax, fabsf(values[iteration][at]));
    });
    return team_reduce<Row::threads, Row::members>(
        absmax, [](float a, float b) { return math::maximum(a, b); });
  }
};

}  // namespace tenslet
