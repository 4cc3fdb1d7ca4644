// Layer and RMS norm of rows that fit in registers. Every operand is loaded before anything is
// computed, so a small launch lasts one round trip to memory.
#pragma once

#include "math.cuh"
#include "row.cuh"

namespace tenslet {

/// A normalised element is (value - mean) * scale.
template <class Row, bool centred>
struct Standardizer {
  using Values = typename Row::Values;

  /// A centred row is halved, so that no two of its elements are too far apart to subtract.
  static constexpr float unit = centred ? 0.5F : 1;

  float mean;
  float scale;

  /// `values` are zero past the row's end. It may shift them and multiply them by `unit`, and the
  /// mean and the scale are for what it leaves.
  TS_DEVICE static Standardizer of(const Row& row, Values& values, float epsilon) {
    const Moments moments = centred ? centre(row, values) : Moments{0, mean_square(values, 1)};
    float scale = rsqrtf(moments.variance + epsilon * (unit * unit));
    const bool overflowed = !(moments.variance < infinity());
    if (Row::any(overflowed)) [[unlikely]] {
      constexpr float shrink = 0x1p-80F;
      const float shrunk = mean_square(values, shrink);
      if (overflowed) scale = rsqrtf(shrunk) * shrink;
    }
    return {moments.mean, scale};
  }

 private:
  static constexpr float per_element = 1.0F / Row::length;

  struct Moments {
    float mean;
    float variance;
  };

  TS_DEVICE static float mean_square(const Values& values, float factor) {
    float squares = 0;
    Row::for_each([&](int iteration, int at) {
      const float value = values[iteration][at] * factor;
      squares += value * value;
    });
    return Row::sum(squares) * per_element;
  }

  /// Subtracts the mean, and gives the moments of what is left. That has a mean too: the first
  /// one's rounding error, which matters in a row whose spread is small beside its values.
  TS_DEVICE static Moments centre(const Row& row, Values& values) {
    float share = 0;
    Row::for_each(
        [&](int iteration, int at) { share += values[iteration][at] * (unit * per_element); });
    const float mean = Row::sum(share);

    // A power of two keeps the sum from overflowing, and rounds nothing.
    constexpr float shrink = 0x1p-16F;
    float2 sums{0, 0};
    Row::for_each([&](int iteration, int at) {
      float& value = values[iteration][at];
      value = row.holds(iteration, at) ? value * unit - mean : 0;
      sums.x += value * shrink;
      sums.y += value * value;
    });
    sums = Row::sum(sums);
    // A step of Newton's method makes the quotient exact in a constant row, which then gives zeros.
    float error = sums.x * (per_element / shrink);
    error += fmaf(error, -Row::length * shrink, sums.x) * (per_element / shrink);
    return {error, math::maximum(sums.y * per_element - error * error, 0.0F)};
  }
};

template <class Row, bool centred, bool has_residual, bool has_weight, bool has_bias>
struct Norm {
  using Operands = typename Row::Operands;
  static constexpr int residual = 1;
  static constexpr int weight = residual + has_residual;
  static constexpr int bias = weight + has_weight;

  struct Parameters {
    typename Row::Parameters row;
    Traversal traversal;
    float epsilon;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    Row row(parameters.row, parameters.traversal);
    row.await();

    Packet inputs[Operands::inputs][Row::iterations];
    static_for<Operands::inputs>(
        [&](auto number) { row.template load<number.value>(inputs[number]); });
    // Otherwise the loads of the weight and the bias sink to their first use.
    scheduling_fence();
    const auto input = [&](auto number, int iteration, int at) {
      return Operands::template Input<number.value>::real(inputs[number][iteration], at);
    };

    typename Row::Values values;
    Row::for_each([&](int iteration, int at) {
      float value = input(Constant<0>(), iteration, at);
      if constexpr (has_residual) value += input(Constant<residual>(), iteration, at);
      values[iteration][at] = row.holds(iteration, at) ? value : 0;
    });
    if constexpr (Operands::outputs > 1) {
      row.template store<1>([&](int iteration, int at) { return values[iteration][at]; });
    }

    const auto norm = Standardizer<Row, centred>::of(row, values, parameters.epsilon);
    row.template store<0>([&](int iteration, int at) {
      float value = (values[iteration][at] - norm.mean) * norm.scale;
      if constexpr (has_weight) value *= input(Constant<weight>(), iteration, at);
      if constexpr (has_bias) value += input(Constant<bias>(), iteration, at);
      return value;
    });
  }
};

}  // namespace tenslet
