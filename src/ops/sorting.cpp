// Sorting, and the order statistics.
#include <string_view>

#include <tenslet/math.hpp>
#include <tenslet/shaping.hpp>
#include <tenslet/sorting.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/along_axis.hpp"
#include "ops/checks.hpp"
#include "ops/gather_scatter.hpp"

namespace tenslet {
namespace {

/// float32 holds every position up to this.
constexpr std::int64_t max_quantile_length = std::int64_t{1} << 24;

std::int64_t length_of(const Tensor& x, int axis) { return x.rank() == 0 ? 1 : x.size(axis); }

ValuesAndIndices without_axis(const ValuesAndIndices& chosen, int axis) {
  return {chosen.values.squeeze(axis), chosen.indices.squeeze(axis)};
}

ValuesAndIndices first_in_order(std::string_view operation, const Tensor& x, int axis,
                                std::int64_t kept, bool descending) {
  const Tensor rows = ops::at_least_1d(x);
  const ValuesAndIndices chosen = ops::with_selection_gradient(
      operation, rows, axis, ops::sort_along(operation, rows, axis, kept, descending));
  return x.rank() == 0 && kept == 1 ? without_axis(chosen, 0) : chosen;
}

/// Finishes an operation that has `chosen` one element along the axis, which it still has.
ValuesAndIndices order_statistic(std::string_view operation, const Tensor& x, int axis,
                                 const ValuesAndIndices& chosen, bool keepdims) {
  const ValuesAndIndices result =
      ops::with_selection_gradient(operation, ops::at_least_1d(x), axis, chosen);
  return keepdims && x.rank() > 0 ? result : without_axis(result, axis);
}

/// With the axis kept, and without a gradient.
ValuesAndIndices middle_of(const Tensor& rows, int axis) {
  const std::int64_t length = rows.size(axis);
  const auto [values, indices] = ops::sort_along("median", rows, axis, length);
  // Where a row ends in NaN, argmax finds the first.
  const Tensor rank =
      where(isnan(values.slice(axis, length - 1)), argmax(values, axis, true), (length - 1) / 2);
  return {gather(values, axis, rank), gather(indices, axis, rank)};
}

/// q * (length - 1), as float32 [count].
Tensor quantile_ranks(const TensorOrNumber& q, const Tensor& x, std::int64_t length) {
  const Tensor* given = q.tensor();
  if (given == nullptr) {
    const auto share = q.number()->as<double>();
    require(share >= 0 && share <= 1, "quantile: q must be in [0, 1], but is {}", share);
    return full({1}, share * static_cast<double>(length - 1), float32, x.device());
  }
  ops::require_float("quantile", "q", given->dtype());
  ops::require_same_device("quantile", x, *given);
  require(given->rank() <= 1, "quantile: q must be [] or [count], but is {}", given->shape());
  const Tensor shares = ops::at_least_1d(*given).to(float32);
  const Tensor is_valid = logical_and(shares >= 0, shares <= 1);
  return ops::validated(ir::Indexer::quantile, shares, is_valid) * (length - 1);
}

/// Reads sorted rows [..., n] at fractional `ranks` [..., count].
Tensor interpolated(const Tensor& sorted, const Tensor& ranks, Interpolation interpolation) {
  const auto at = [&](const Tensor& whole) { return gather(sorted, -1, whole.to(int32)); };
  switch (interpolation) {
    case Interpolation::lower:
      return at(ranks);
    case Interpolation::higher:
      return at(ceil(ranks));
    case Interpolation::nearest:
      return at(round(ranks));
    default:
      const TensorOrNumber weight = interpolation == Interpolation::midpoint
                                        ? TensorOrNumber(0.5)
                                        : TensorOrNumber(ranks - floor(ranks));
      return lerp(at(ranks).to(float32), at(ceil(ranks)).to(float32), weight).to(sorted.dtype());
  }
}

}  // namespace

ValuesAndIndices sort(const Tensor& x, int axis, bool descending) {
  axis = ops::checked_length("sort", x, axis);
  return first_in_order("sort", x, axis, length_of(x, axis), descending);
}

Tensor argsort(const Tensor& x, int axis, bool descending) {
  axis = ops::checked_length("argsort", x, axis);
  return first_in_order("argsort", x.detach(), axis, length_of(x, axis), descending).indices;
}

ValuesAndIndices topk(const Tensor& x, std::int64_t k, int axis, bool largest) {
  axis = ops::checked_length("topk", x, axis);
  require(k >= 0 && k <= length_of(x, axis),
          "topk: k must be in [0, {}] along axis {} of shape {}, but is {}", length_of(x, axis),
          axis, x.shape(), k);
  return first_in_order("topk", x, axis, k, largest);
}

ValuesAndIndices kthvalue(const Tensor& x, std::int64_t k, int axis, bool keepdims) {
  axis = ops::checked_length("kthvalue", x, axis);
  require(k >= 1 && k <= length_of(x, axis),
          "kthvalue: k must be in [1, {}] along axis {} of shape {}, but is {}", length_of(x, axis),
          axis, x.shape(), k);
  const auto [values, indices] = ops::sort_along("kthvalue", ops::at_least_1d(x), axis, k);
  // Copies, so that the result does not keep all k alive.
  return order_statistic("kthvalue", x, axis,
                         {values.slice(axis, k - 1).clone(), indices.slice(axis, k - 1).clone()},
                         keepdims);
}

ValuesAndIndices median(const Tensor& x, int axis, bool keepdims) {
  axis = ops::checked_length("median", x, axis);
  require(length_of(x, axis) > 0, "median: there is nothing along axis {} of shape {}", axis,
          x.shape());
  return order_statistic("median", x, axis, middle_of(ops::at_least_1d(x), axis), keepdims);
}

Tensor median(const Tensor& x) {
  require(x.numel() > 0, "median: there is nothing in shape {}", x.shape());
  const Tensor all = x.reshape({-1});
  const Tensor result = middle_of(all, ops::checked_length("median", all, 0)).values;
  if (autograd::needs(x)) {
    autograd::record("median", result, {all}, {all, result}, [](autograd::Backward& backward) {
      const Tensor& elements = backward.saved(0);
      const Tensor is_chosen = logical_or(elements == backward.saved(1), isnan(elements));
      backward.add(0, where(is_chosen, backward.gradient().to(float32) / sum(is_chosen), 0));
    });
  }
  return result.squeeze(0);
}

Tensor quantile(const Tensor& x, const TensorOrNumber& q, const QuantileOptions& options) {
  ops::require_float("quantile", "x", x.dtype());
  require(x.numel() > 0, "quantile: there is nothing in shape {}", x.shape());
  const Tensor source = options.axis ? ops::at_least_1d(x) : x.reshape({-1});
  const int axis = ops::checked_length("quantile", source, options.axis.value_or(0));
  const std::int64_t length = source.size(axis);
  require<UnsupportedError>(length <= max_quantile_length,
                            "quantile: it takes at most {} elements, but got {}",
                            max_quantile_length, length);
  const Tensor ranks = quantile_ranks(q, x, length);
  const Tensor rows = movedim(source, axis, -1);
  const Tensor sorted = first_in_order("quantile", rows, rows.rank() - 1, length, false).values;
  const Tensor row_ranks = where(isnan(sorted.slice(-1, length - 1)), length - 1, ranks);
  const Tensor result = movedim(interpolated(sorted, row_ranks, options.interpolation), -1, 0);

  Shape shape = rows.shape().slice(0, -1);
  if (options.keepdims) {
    shape = options.axis ? x.shape() : Shape::filled(x.rank(), 1);
    if (x.rank() > 0) shape[axis] = 1;
  }
  if (q.tensor() != nullptr && q.tensor()->rank() == 1) shape.insert(0, ranks.size(0));
  return result.reshape(shape);
}

}  // namespace tenslet
