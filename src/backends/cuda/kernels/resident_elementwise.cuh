// The small phases of the resident kernel, which read no weights from its ring: a Map and a norm.
// Each starts on the warp or the block after the last one's, so independent ones run side by side.
#pragma once

#include "math.cuh"
#include "resident_operands.cuh"
#include "team_reduce.cuh"

namespace tenslet::resident {

/// A thread takes one element at a time.
template <class Config>
struct Map {
  using Body = typename Config::Body;
  static constexpr int memory_bytes = 0;

  typename Config::Inputs inputs;
  typename Config::Outputs outputs;
  Scalars<Body::scalar_count> scalars;
  int count;
  int first_warp;

  template <class Worker>
  TS_DEVICE void produce(Worker& /*worker*/) const {}

  template <class Worker>
  TS_DEVICE void consume(Worker& worker) const {
#pragma unroll 1
    for (int first = worker.grid_warp(first_warp) * warp_size; first < count;
         first += Worker::blocks * threads) {
      // Lanes past the end repeat the last element.
      const int position = min(first + lane_index(), count - 1);
      Word values[at_least_one<Config::Inputs::count>];
      Word results[Config::results];
      inputs.load(position, values);
      Body::apply(values, scalars.words, position, results);
      if (first + lane_index() < count) outputs.store(position, results);
    }
  }
};

/// A block takes one row at a time, in registers. Its inputs and results are those of `ir::Norm`.
template <class Config>
struct Norm {
  static constexpr int memory_bytes = warps * sizeof(float);

  typename Config::Inputs inputs;
  typename Config::Outputs outputs;
  float epsilon;
  int rows;
  int first_block;

  template <class Worker>
  TS_DEVICE void produce(Worker& /*worker*/) const {}

  template <class Worker>
  TS_DEVICE void consume(Worker& worker) const {
    const int first = block_index() - first_block;
#pragma unroll 1
    for (int row = first < 0 ? first + Worker::blocks : first; row < rows; row += Worker::blocks) {
      normalize(row, reinterpret_cast<float*>(worker.memory));
    }
  }

 private:
  static constexpr int columns = Config::columns;
  static constexpr int each = ceil_div(columns, threads);
  static constexpr int weight_input = Config::has_residual ? 2 : 1;
  static constexpr int bias_input = weight_input + (Config::has_weight ? 1 : 0);

  TS_DEVICE static int column(int at) { return at * threads + thread_index(); }

  TS_DEVICE static float row_mean(float own, float* sums) {
    own = team_sum<warp_size, warp_size>(own);
    if (lane_index() == 0) sums[thread_index() / warp_size] = own;
    sync_block();
    const float sum = team_sum<warp_size, warps>(sums[lane_index() % warps]);
    sync_block();
    return sum / columns;
  }

  TS_DEVICE void normalize(int row, float* sums) const {
    Word words[each][Config::Inputs::count] = {};
    spin_until([&] {
      bool are_there = true;
#pragma unroll
      for (int at = 0; at < each; ++at) {
        if (column(at) < columns)
          are_there &= inputs.try_load(row * columns + column(at), words[at]);
      }
      return are_there;
    });
    const auto input = [&](int at, int number) { return __uint_as_float(words[at][number]); };

    float x[each];
    float sum = 0;
#pragma unroll
    for (int at = 0; at < each; ++at) {
      x[at] = input(at, 0);
      if constexpr (Config::has_residual) x[at] += input(at, 1);
      sum += x[at];
    }
    const float mean = Config::centred ? row_mean(sum, sums) : 0;
    float squares = 0;
#pragma unroll
    for (int at = 0; at < each; ++at) {
      if (column(at) < columns) squares = fmaf(x[at] - mean, x[at] - mean, squares);
    }
    const float factor = rsqrtf(row_mean(squares, sums) + epsilon);

#pragma unroll
    for (int at = 0; at < each; ++at) {
      float value = (x[at] - mean) * factor;
      if constexpr (Config::has_weight) value *= input(at, weight_input);
      if constexpr (Config::has_bias) value += input(at, bias_input);
      const Word results[] = {__float_as_uint(value), __float_as_uint(x[at])};
      if (column(at) < columns) outputs.store(row * columns + column(at), results);
    }
  }
};

}  // namespace tenslet::resident
