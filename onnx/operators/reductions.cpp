// Reductions, scans, softmax and losses.
#include <cmath>
#include <limits>

#include <tenslet/creation.hpp>
#include <tenslet/math.hpp>
#include <tenslet/shaping.hpp>
#include <tenslet/sorting.hpp>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

using Reduce = Tensor (*)(const Tensor& x, const Axes& axes, bool keepdims);

Tensor total(const Tensor& x, const Axes& axes, bool keepdims) { return sum(x, axes, keepdims); }

Tensor average(const Tensor& x, const Axes& axes, bool keepdims) {
  if (is_float(x.dtype())) return mean(x, axes, keepdims);
  const Tensor sums = sum(x, axes, keepdims);
  return div(sums, x.numel() / std::max<std::int64_t>(sums.numel(), 1), RoundingMode::trunc);
}

/// The extreme of nothing is the dtype's own opposite extreme.
template <bool is_max>
Tensor extreme(const Tensor& x, const Axes& axes, bool keepdims) {
  if (x.dtype() == bool_) return is_max ? any(x, axes, keepdims) : all(x, axes, keepdims);
  if (x.numel() > 0) return is_max ? max(x, axes, keepdims) : min(x, axes, keepdims);
  const Tensor nothing = sum(x.to(float32), axes, keepdims);
  return (nothing + (is_max ? -HUGE_VAL : HUGE_VAL)).to(x.dtype());
}

Tensor product_of(const Tensor& x, const Axes& axes, bool keepdims) {
  return prod(x, axes, keepdims);
}
Tensor l1(const Tensor& x, const Axes& axes, bool keepdims) { return sum(abs(x), axes, keepdims); }
Tensor l2(const Tensor& x, const Axes& axes, bool keepdims) {
  return sqrt(sum(square(x.to(float32)), axes, keepdims));
}
Tensor log_sum(const Tensor& x, const Axes& axes, bool keepdims) {
  return log(sum(x, axes, keepdims));
}
Tensor sum_square(const Tensor& x, const Axes& axes, bool keepdims) {
  return sum(square(x), axes, keepdims);
}

template <Reduce function>
Tensor reduce(const Call& call) {
  const Tensor x = call[0];
  const Ints axes = call.axes(1);
  const bool keepdims = call.flag("keepdims", true);
  Tensor result;
  if (!axes.empty()) {
    result = function(x, Dims(axes), keepdims);
  } else if (call.flag("noop_with_empty_axes")) {
    result = function(x.unsqueeze(0), 0, false);
  } else {
    result = function(x, {}, keepdims);
  }
  // Narrowed from a float, the extreme of nothing saturates.
  return x.numel() == 0 ? result.to(float32).to(call.value(0).dtype) : result.to(x.dtype());
}

template <Reduce function>
Operator reduction(std::string_view name) {
  return {name, "dh", "axes keepdims noop_with_empty_axes", reduce<function>};
}

template <Reduce function>
Tensor position_of(const Call& call) {
  const Tensor x = call[0];
  const int axis = call.axis(0);
  const bool keepdims = call.flag("keepdims", true);
  if (!call.flag("select_last_index")) return function(x, axis, keepdims).to(int64);
  return (x.size(axis) - 1) - function(flip(x, {axis}), axis, keepdims).to(int64);
}

Tensors top_k(const Call& call) {
  const auto [values, indices] =
      topk(call[0], call.integer(1), call.axis(-1), call.flag("largest", true));
  return {values, indices.to(int64)};
}

template <bool is_product>
Tensor accumulate(const Call& call) {
  Tensor x = call[0];
  const int axis = checked_axis(call.integer(1), x.rank());
  if (call.flag("reverse")) x = flip(x, {axis});
  if (call.flag("exclusive") && x.size(axis) > 0) {
    x = concat({full_like(x.slice(axis, 0, 1), is_product ? 1 : 0), x.slice(axis, 0, -1)}, axis);
  }
  x = is_product ? cumprod(x, axis) : cumsum(x, axis);
  return call.flag("reverse") ? flip(x, {axis}) : x;
}

Tensor hardmax(const Tensor& x, int axis) {
  const Tensor classes = along(arange(x.size(axis), int32, x.device()), axis, x.rank());
  return (argmax(x, axis, true) == classes).to(x.dtype());
}

/// Where one class has nearly all the mass, a sum with its 1 would round the others' away.
Tensor exact_log_softmax(const Tensor& x, int axis) {
  const Tensor y = log_softmax(x.to(float32), axis);
  const Tensor is_dominant = y > -0.01;
  const Tensor others = sum(where(is_dominant, 0, exp(y)), axis, true);
  return where(is_dominant, log1p(-minimum(others, 0.5)), y).to(x.dtype());
}

/// Before opset 13, all the axes from `axis` on count as one.
template <Tensor (*function)(const Tensor&, int)>
Tensor over_classes(const Call& call) {
  const Tensor x = call[0];
  const int axis = call.axis(call.opset() < 13 ? 1 : -1);
  if (call.opset() >= 13 || axis == x.rank() - 1) return function(x, axis);
  return function(as_matrix(x, axis), 1).reshape(x.shape());
}

template <Reduce function>
Tensor pool_globally(const Call& call) {
  return function(call[0], axes_from(2, call[0].rank()), true);
}

Tensor global_lp_pool(const Call& call) {
  const auto order = static_cast<double>(call.count("p", 2));
  return vector_norm(call[0], order, axes_from(2, call[0].rank()), true);
}

Tensor negative_log_likelihood(const Call& call, const Tensor& log_probabilities) {
  const Tensor given = call[1];
  const Tensor is_ignored =
      given == call.integer("ignore_index", std::numeric_limits<std::int64_t>::min());
  const Tensor targets = where(is_ignored, 0, given);
  const Tensor picked = gather(log_probabilities, 1, targets.unsqueeze(1)).squeeze(1).to(float32);
  const Tensor class_weights =
      call.has(2) ? embedding(targets, call[2].unsqueeze(1)).squeeze(-1) : ones_like(picked);
  const Tensor weights = where(is_ignored, 0, class_weights.to(float32));
  Tensor loss = where(is_ignored, 0, -picked * weights);
  if (call.text("reduction") != "none") loss = sum(loss);
  if (call.text("reduction", "mean") == "mean") loss = loss / sum(weights);
  return loss.to(log_probabilities.dtype());
}

Tensors softmax_cross_entropy(const Call& call) {
  const Tensor log_probabilities = exact_log_softmax(call[0], 1);
  return {negative_log_likelihood(call, log_probabilities), log_probabilities};
}

}  // namespace

Operators reduction_operators() {
  using C = const Call&;
  constexpr std::string_view loss = "ignore_index reduction=none|sum|mean";
  return {
      reduction<l1>("ReduceL1"),
      reduction<l2>("ReduceL2"),
      reduction<log_sum>("ReduceLogSum"),
      reduction<logsumexp>("ReduceLogSumExp"),
      reduction<extreme<true>>("ReduceMax"),
      reduction<average>("ReduceMean"),
      reduction<extreme<false>>("ReduceMin"),
      reduction<product_of>("ReduceProd"),
      reduction<total>("ReduceSum"),
      reduction<sum_square>("ReduceSumSquare"),
      {"ArgMax", "d", "axis keepdims select_last_index", position_of<argmax>, Kind::search},
      {"ArgMin", "d", "axis keepdims select_last_index", position_of<argmin>, Kind::search},
      {"CumProd", "dh", "exclusive reverse", accumulate<true>},
      {"CumSum", "dh", "exclusive reverse", accumulate<false>},
      {"GlobalAveragePool", "d", "", pool_globally<average>},
      {"GlobalLpPool", "d", "p", global_lp_pool},
      {"GlobalMaxPool", "d", "", pool_globally<max>},
      {"Hardmax", "d", "axis", over_classes<hardmax>},
      {"LogCumSumExp", "d", "axis", [](C call) { return logcumsumexp(call[0], call.axis(0)); }},
      {"LogSoftmax", "d", "axis", over_classes<exact_log_softmax>},
      {"NegativeLogLikelihoodLoss", "dds", loss,
       [](C call) { return negative_log_likelihood(call, call[0]); }},
      {"Softmax", "d", "axis", over_classes<softmax>},
      {"SoftmaxCrossEntropyLoss", "dds", loss, softmax_cross_entropy},
      {"TopK", "dh", "axis largest sorted", top_k},
  };
}

}  // namespace tenslet::onnx
