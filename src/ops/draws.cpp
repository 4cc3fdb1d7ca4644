// multinomial and randperm.
#include <limits>
#include <utility>

#include <tenslet/settings.hpp>
#include <tenslet/sorting.hpp>

#include "base/check.hpp"
#include "ops/along_axis.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ops::MapBuilder;
using ops::Term;
using Kind = ir::Scan::Kind;

/// The bits in one of `rand`'s numbers.
constexpr int uniform_bits = 24;
constexpr float uniform_values = 1 << uniform_bits;

/// Each row's largest weight, as float32 [rows..., 1]. It is a fault if the row is no distribution.
Tensor largest_weights(const Tensor& weights) {
  MapBuilder map("multinomial");
  const Term weight = load(map, weights);
  const Term checked = select(less(weight, 0), std::numeric_limits<float>::quiet_NaN(), weight);
  const Tensor largest = map.reduce(ir::Reduce::Kind::max, checked.value, -1, true, float32);
  return ops::validated(ir::Indexer::multinomial, largest,
                        logical_and(largest > 0, isfinite(largest)));
}

/// Inverts the cumulative distribution.
Tensor with_replacement(const Tensor& shares, std::int64_t count) {
  const int axis = shares.rank() - 1;
  const Tensor sums = ops::scan_along("multinomial", {Kind::sum}, shares, axis, float32);
  // Sums that are rounded in different orders may fall, or rise at a weight of zero.
  const Tensor bounds =
      ops::scan_along("multinomial", {Kind::max}, where(shares > 0, sums, 0), axis, float32);
  Shape shape = shares.shape();
  shape[axis] = count;
  return searchsorted(bounds, (1 - rand(shape, float32, shares.device())) * bounds.slice(axis, -1));
}

/// The Gumbel top-k trick.
Tensor without_replacement(const Tensor& weights, const Tensor& largest, std::int64_t count) {
  MapBuilder map("multinomial");
  // Zero would tie with the weights that are zero.
  const Term uniform = load(map, rand(weights.shape(), float32, weights.device()))(
      Op::maximum, 0.5F / uniform_values);
  const Term log_share = load(map, weights)(Op::log) - load(map, largest)(Op::log);
  const Tensor keys = map.evaluate((log_share - (-uniform(Op::log))(Op::log)).value, float32);
  return ops::sort_along("multinomial", keys, keys.rank() - 1, count, true).indices;
}

}  // namespace

Tensor multinomial(const Tensor& weights, std::int64_t num_samples, bool replacement) {
  ops::require_float("multinomial", "the weights", weights.dtype());
  require((weights.rank() == 1 || weights.rank() == 2) && weights.size(-1) > 0,
          "multinomial: the weights must be [n] or [rows, n] with n > 0, but are {}",
          weights.shape());
  ops::checked_length("multinomial", weights, -1);
  require(num_samples >= 0, "multinomial: num_samples must not be negative, but is {}",
          num_samples);
  require(replacement || num_samples <= weights.size(-1),
          "multinomial: without replacement, weights {} give at most {} samples, but not {}",
          weights.shape(), weights.size(-1), num_samples);
  const NoGradScope no_grad;
  const Tensor largest = largest_weights(weights);
  return replacement ? with_replacement(weights / largest, num_samples)
                     : without_replacement(weights, largest, num_samples);
}

Tensor randperm(std::int64_t n, DType dtype, Device device) {
  require(n >= 0 && std::in_range<std::int32_t>(n), "randperm: n must be in [0, 2^31), but is {}",
          n);
  require(dtype == int32 || dtype == int64, "randperm: the dtype must be int32 or int64, but is {}",
          dtype);
  // Equal keys would stay in order, so each takes two random numbers.
  const Tensor uniform = rand({2, n}, float32, device);
  MapBuilder map("randperm");
  const auto bits = [&](int half) {
    return (load(map, uniform.select(0, half)) * uniform_values).to(ir::Type::i32);
  };
  const Tensor keys = map.evaluate(bits(0)(Op::join, bits(1)).value, int64);
  return ops::sort_along("randperm", keys, 0, n).indices.to(dtype);
}

}  // namespace tenslet
