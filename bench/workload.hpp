// What a row's kind and sizes stand for.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/io.hpp>
#include <tenslet/nn.hpp>
#include <tenslet/optim.hpp>
#include <tenslet/tensor.hpp>

#include "rows.hpp"

namespace tenslet::bench {

// Steps of size / 127 and size / 509 fall on every part of a tile, whatever its size.
inline constexpr std::int64_t sampled_rows = 128;
inline constexpr std::int64_t sampled_columns = 510;
/// Of a batch.
inline constexpr std::int64_t sampled_items = 3;
/// Of the training rows' optimizers.
inline constexpr double momentum = 0.9;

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
  /// For an input whose values are not normal ones.
  std::function<Tensor()> make{};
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
  /// Of a training step, by parameter: sums that each step multiplies by `momentum`, and adds its
  /// gradients to. They show a check the gradients of the very plan that is timed, which keeps
  /// none.
  std::function<NamedTensors()> gradient_sums{};
  /// The part of the weights that a call leaves unread, as it does most of an embedding table.
  double unread_bytes = 0;
  /// For a call that updates tensors of its own: how much of them it reads and writes, and what a
  /// check is given in place of the inputs and the result.
  double state_bytes = 0;
  std::function<NamedTensors()> sample{};
};

/// A copy on the host of one `slot` of the optimizer's state, such as "exp_avg", by the name of
/// each parameter. The optimizer is over `model.parameters()`.
NamedTensors state_by_name(const optim::Optimizer& optimizer, const std::string& slot,
                           const nn::Module& model);

/// Makes the weights, if there are any, on the row's device.
Workload make_workload(const Row& row);
Workload bert_workload(const Row& row);
Workload convolution_workload(const Row& row);
Workload fp8_linear_workload(const Row& row);
Workload fp8_quantize_workload(const Row& row);
Workload gpt2_step_workload(const Row& row);
Workload gpt2_token_workload(const Row& row);
Workload grouped_attention_workload(const Row& row);
Workload llama_step_workload(const Row& row);
Workload optimizer_workload(const Row& row);
Workload paged_attention_workload(const Row& row);
Workload quantized_linear_workload(const Row& row);
Workload resnet_workload(const Row& row);
Workload whisper_encoder_workload(const Row& row);

}  // namespace tenslet::bench
