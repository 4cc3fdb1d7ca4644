// What a row's kind and sizes stand for.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/io.hpp>
#include <tenslet/tensor.hpp>

#include "rows.hpp"

namespace tenslet::bench {

// Steps of size / 127 and size / 509 fall on every part of a tile, whatever its size.
inline constexpr std::int64_t sampled_rows = 128;
inline constexpr std::int64_t sampled_columns = 510;

/// A tensor that a call reads or writes.
struct Argument {
  std::string name;
  Shape shape;
  /// The most positions that a check looks at along each leading axis. Zero is all of them. Axes
  /// of an input and of the result that belong together have the same number.
  Dims samples{};
  /// Of an input's normal values. Weights have less, so that results stay near 1.
  double deviation = 1;
  /// Whether a call leaves this input a gradient, which is then checked too.
  bool requires_grad = false;
  /// If it is not the row's.
  std::optional<DType> dtype{};
};

struct Workload {
  /// Each call has its own.
  std::vector<Argument> inputs;
  Argument result;
  /// A whole model's parameters, which all calls share.
  NamedTensors weights{};
  /// Of one call's matrix products.
  double flops = 0;
  std::function<Tensor(const std::vector<Tensor>& inputs)> call;
  /// Whether a call is a training step, which is long enough to fill a replay by itself.
  bool updates_weights = false;
  /// For a call that updates tensors of its own: how much of them it reads and writes, and what a
  /// check is given in place of the inputs and the result.
  double state_bytes = 0;
  std::function<NamedTensors()> sample{};
};

Workload convolution_workload(const Row& row);

/// Makes the weights, if there are any, on the row's device.
Workload make_workload(const Row& row);
Workload fp8_linear_workload(const Row& row);
Workload fp8_quantize_workload(const Row& row);
Workload gpt2_step_workload(const Row& row);
Workload gpt2_token_workload(const Row& row);
Workload optimizer_workload(const Row& row);
Workload resnet_workload(const Row& row);

}  // namespace tenslet::bench
