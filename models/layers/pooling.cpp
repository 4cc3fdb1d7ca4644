#include "layers/pooling.hpp"

#include <limits>

#include <tenslet/math.hpp>
#include <tenslet/ops.hpp>

namespace tenslet::models {
namespace {

Tensor states_at(const Tensor& states, const Tensor& columns) {
  return gather(states, 1, columns.unsqueeze(2).expand({-1, -1, states.size(2)})).to(float32);
}

/// [rows, texts in a row, width].
Tensor pool_by_row(const Tensor& states, const TextSpans& spans, Pooling pooling) {
  if (pooling == Pooling::first) return states_at(states, spans.first);
  if (pooling == Pooling::last) return states_at(states, maximum(spans.end - 1, 0));

  const Tensor columns = arange(states.size(1), int32, states.device());
  const Tensor first = spans.first.unsqueeze(2);
  const Tensor end = spans.end.unsqueeze(2);
  const Tensor is_pooled = logical_and(columns >= first, columns < end);
  if (pooling == Pooling::max) {
    const Tensor values = states.unsqueeze(1).to(float32);
    return max(where(is_pooled.unsqueeze(3), values, std::numeric_limits<float>::lowest()), 2);
  }

  // At their full shape, all the steps to the weights fuse into one kernel.
  const Tensor count = maximum(end.expand(is_pooled.shape()) - first, 1).to(float32);
  Tensor weights = 1 / (pooling == Pooling::mean_sqrt_length ? sqrt(count) : count);
  if (pooling == Pooling::weighted_mean) {
    const Tensor start = spans.start.unsqueeze(2);
    const Tensor mean_ordinal = (first - start).to(float32) + (count + 1) / 2;
    weights = weights * (columns - start + 1).to(float32) / mean_ordinal;
  }
  return matmul(where(is_pooled, weights, 0), states.to(float32), Precision::exact);
}

}  // namespace

TextSpans TextSpans::of_padded(const Tensor& ids, const std::optional<Tensor>& keep) {
  const Tensor kept = keep ? keep->to(int32) : ones(ids.shape(), int32, ids.device());
  const Tensor start = argmax(kept, 1, true).to(int32);
  return {.start = start, .first = start, .end = start + sum(kept, 1, true).to(int32)};
}

Tensor pool(const Tensor& states, const TextSpans& spans, Pooling pooling) {
  return pool_by_row(states, spans, pooling).reshape({spans.first.numel(), states.size(2)});
}

}  // namespace tenslet::models
