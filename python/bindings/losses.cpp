// The losses of ops.hpp and losses.hpp.
#include "binding.hpp"

namespace tenslet::python {
namespace {

using OptionalTensor = const std::optional<Tensor>&;

void bind_classification(nb::module_& module) {
  const auto ignore_index = "ignore_index"_a = -100;
  const auto reduction = "reduction"_a = "mean";
  const auto weight = "weight"_a = nb::none();
  const auto axis = "axis"_a = nb::none();
  def(
      module, "cross_entropy",
      [](const Tensor& logits, const Tensor& targets, std::int32_t ignored, Reduction how,
         OptionalTensor weights, double smoothing, std::optional<int> along) {
        return cross_entropy(logits, targets, {ignored, how, weights, smoothing, along});
      },
      "The float32 loss of logits [..., classes] against integer targets [...].\n\n"
      "The classes are the last axis, unless `axis` names another: PyTorch's is 1. Float targets\n"
      "are probabilities in the logits' shape, and beyond two axes they need `axis`. `weight` has\n"
      "a factor for each class.",
      "logits"_a, "targets"_a, ignore_index, reduction, nb::kw_only(), weight,
      "label_smoothing"_a = 0, axis);
  def(
      module, "nll_loss",
      [](const Tensor& x, const Tensor& targets, OptionalTensor weights, std::int32_t ignored,
         Reduction how, std::optional<int> along) {
        return nll_loss(x, targets, {ignored, how, weights, along});
      },
      "cross_entropy for log-probabilities [..., classes] and integer targets [...].", "x"_a,
      "targets"_a, weight, nb::kw_only(), ignore_index, reduction, axis);
  def(
      module, "binary_cross_entropy",
      [](const Tensor& x, const Tensor& target, OptionalTensor weights, Reduction how) {
        return binary_cross_entropy(x, target, {weights, how});
      },
      "The float32 loss of probabilities against targets in [0, 1].", "x"_a, "target"_a, weight,
      nb::kw_only(), reduction);
  def(
      module, "binary_cross_entropy_with_logits",
      [](const Tensor& logits, const Tensor& target, OptionalTensor weights, Reduction how,
         OptionalTensor pos_weight) {
        return binary_cross_entropy_with_logits(logits, target, {weights, how, pos_weight});
      },
      "binary_cross_entropy of sigmoid(logits). `pos_weight` scales the positive class's term.",
      "logits"_a, "target"_a, weight, nb::kw_only(), reduction, "pos_weight"_a = nb::none());
  def(
      module, "kl_div",
      [](const Tensor& x, const Tensor& target, Reduction how, bool log_target) {
        return kl_div(x, target, {how, log_target});
      },
      "target * (log(target) - x), for log-probabilities x. 'batchmean' gives the divergence.",
      "x"_a, "target"_a, nb::kw_only(), reduction, "log_target"_a = false);
}

void bind_regression(nb::module_& module) {
  const auto reduction = "reduction"_a = "mean";
  def(module, "mse_loss", &mse_loss, "The float32 squared error between tensors of one shape.",
      "x"_a, "target"_a, reduction);
  def(module, "l1_loss", &l1_loss, "The float32 absolute error between tensors of one shape.",
      "x"_a, "target"_a, reduction);
  def(module, "smooth_l1_loss", &smooth_l1_loss, "l1_loss, but a parabola for errors below beta.",
      "x"_a, "target"_a, reduction, "beta"_a = 1);
  def(module, "huber_loss", &huber_loss, "Half the squared error below delta, and linear above.",
      "x"_a, "target"_a, reduction, "delta"_a = 1);
}

}  // namespace

void bind_losses(nb::module_& module) {
  bind_classification(module);
  bind_regression(module);
}

}  // namespace tenslet::python
