// Losses beyond cross_entropy and mse_loss, which are in ops.hpp. They take float tensors of any
// width, and are float32. Each gives a gradient to its target too, unless that holds indices.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>

namespace tenslet {

// Regression. x and the target have one shape: broadcasting [n, 1] against [n] would be a mistake.

/// abs(x - target).
TENSLET_API Tensor l1_loss(const Tensor& x, const Tensor& target,
                           Reduction reduction = Reduction::mean);
/// With d = abs(x - target): d^2 / (2 beta) below beta, and d - beta / 2 from there on. Throws if
/// beta is negative.
TENSLET_API Tensor smooth_l1_loss(const Tensor& x, const Tensor& target,
                                  Reduction reduction = Reduction::mean, double beta = 1);
/// delta times smooth_l1_loss with beta = delta. Throws unless delta is positive.
TENSLET_API Tensor huber_loss(const Tensor& x, const Tensor& target,
                              Reduction reduction = Reduction::mean, double delta = 1);

// Probabilities.

struct BinaryCrossEntropyOptions {
  /// Multiplies the loss of each element. It broadcasts to their shape.
  std::optional<Tensor> weight{};
  Reduction reduction = Reduction::mean;
};

/// -(target * log(x) + (1 - target) * log(1 - x)), for operands of one shape. Each logarithm is at
/// least -100. An x outside [0, 1] gives NaN.
TENSLET_API Tensor binary_cross_entropy(const Tensor& x, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options = {});

struct BinaryCrossEntropyWithLogitsOptions {
  /// Multiplies the loss of each element. It broadcasts to their shape.
  std::optional<Tensor> weight{};
  Reduction reduction = Reduction::mean;
  /// Multiplies the term of the positive class alone. It broadcasts likewise.
  std::optional<Tensor> pos_weight{};
};

/// binary_cross_entropy(sigmoid(logits), target), but accurate for logits of any size.
TENSLET_API Tensor
binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                 const BinaryCrossEntropyWithLogitsOptions& options = {});

struct KlDivOptions {
  /// `batchmean` gives the divergence as it is defined. `mean` also divides by the classes.
  Reduction reduction = Reduction::mean;
  /// Whether the target holds logarithms, as x does.
  bool log_target = false;
};

/// target * (log(target) - x), for log-probabilities x and probabilities `target`, which broadcast.
/// Where the target is zero, so is the loss.
TENSLET_API Tensor kl_div(const Tensor& x, const Tensor& target, const KlDivOptions& options = {});

/// These mean what they do in CrossEntropyOptions.
struct NllLossOptions {
  std::int32_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  std::optional<Tensor> weight{};
  std::optional<int> axis{};
};

/// -x[target], for log-probabilities x [..., classes] and indices `targets` [...]. As in
/// cross_entropy, the classes are the last axis unless `axis` names another.
TENSLET_API Tensor nll_loss(const Tensor& x, const Tensor& targets,
                            const NllLossOptions& options = {});

}  // namespace tenslet
