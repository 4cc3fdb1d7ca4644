#include "ops/taps.hpp"

#include <tenslet/indexing.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "ops/layout.hpp"

namespace tenslet::ops {
namespace {

/// As a Map, which a compiled function fuses with what follows.
Tensor sum_of_two(std::string_view operation, const Tensor& taps, const Tensor& weights, int axis,
                  DType dtype) {
  MapBuilder map(operation);
  const auto product = [&](std::int64_t tap) {
    const Term value = load(map, taps.select(axis, tap));
    return value * load(map, weights.select(axis - taps.rank(), tap));
  };
  const Term first = product(0);
  return map.evaluate((first + product(1)).value, dtype);
}

Tensor sum_of_many(std::string_view operation, const Tensor& taps, const Tensor& weights, int axis,
                   DType dtype) {
  MapBuilder map(operation);
  const Term value = load(map, taps);
  const Term weight = load(map, weights);
  const Term product = except_where(equal(weight, 0), value * weight);
  return map.reduce(ir::Reduce::Kind::sum, product.value, axis, false, dtype);
}

}  // namespace

Term cubic_weight(Term distance, float a) {
  const Term d = distance(ir::Op::abs);
  const Term near = ((a + 2) * d - (a + 3)) * d * d + 1;
  // Factored, so that it is exactly zero at both ends.
  const Term far = a * (d - 1) * (d - 2) * (d - 2);
  return select(less(d, 1), near, only_where(less(d, 2), far));
}

Term cubic_slope(Term distance, float a) {
  const Term d = distance(ir::Op::abs);
  const Term near = (3 * (a + 2) * d - 2 * (a + 3)) * d;
  const Term far = a * (d - 2) * (3 * d - 4);
  const Term slope = select(less(d, 1), near, only_where(less(d, 2), far));
  return select(less(distance, 0), -slope, slope);
}

Tensor gather_taps(const Tensor& x, int axis, const Tensor& indices) {
  const Dims order = memory_order({&x, 1});
  const Dims inverse = inverse_order(order);
  const Tensor gathered =
      index_select(x.permute(order), static_cast<int>(inverse[axis]), flatten(indices));
  return unflatten(gathered.permute(inverse), axis, indices.shape());
}

Tensor weighted_sum(std::string_view operation, const Tensor& taps, const Tensor& weights, int axis,
                    DType dtype) {
  const auto sum = taps.size(axis) == 2 ? sum_of_two : sum_of_many;
  Tensor result = sum(operation, taps.detach(), weights, axis, dtype);
  if (autograd::needs(taps)) {
    autograd::record(operation, result, {taps}, {weights}, [axis](autograd::Backward& backward) {
      MapBuilder map("resampling gradient");
      const Term gradient = load(map, backward.gradient().unsqueeze(axis));
      map.store((gradient * load(map, backward.saved(0))).value, backward.destination(0));
    });
  }
  return result;
}

Tensor aligned_to(Tensor weights, int axis, int rank) {
  while (weights.rank() < rank - axis) weights = weights.unsqueeze(-1);
  return weights;
}

Tensor resample(std::string_view operation, const Tensor& x, int axis, const Tensor& indices,
                const Tensor& weights, DType dtype) {
  const Tensor taps = gather_taps(x, axis, indices);
  return weighted_sum(operation, taps, aligned_to(weights, axis, taps.rank()), axis, dtype);
}

}  // namespace tenslet::ops
