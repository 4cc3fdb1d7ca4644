#include "ops/taps.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <tenslet/indexing.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/shape.hpp"
#include "ops/gather_scatter.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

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

/// The table is saved.
void resample_gradient(autograd::Backward& backward, int axis) {
  const Tensor& gradient = backward.gradient();
  if (gradient.numel() == 0) return;
  const Tensor& indices = backward.saved(0);
  Shape shape = gradient.shape();
  shape[axis] = indices.numel();
  const Tensor terms =
      empty_in_order(shape, memory_order({&gradient, 1}), float32, gradient.device());
  MapBuilder map("resampling gradient");
  const Term given = load(map, gradient.unsqueeze(axis));
  const Term weight = load(map, aligned_to(backward.saved(1), axis, gradient.rank() + 1));
  map.store((given * weight).value, unflatten(terms, axis, indices.shape()));
  scatter_into(terms, axis, along_axis(indices, axis, terms.rank()), backward.destination(0));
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

std::vector<TapTable> tabulate_taps(std::string_view operation, std::span<const Shape> shapes,
                                    Device device,
                                    const std::function<Tap(std::size_t, Term, Term)>& formula) {
  // Each table is the start of an output as long as the longest.
  std::int64_t length = 0;
  for (const Shape& shape : shapes) length = std::max(length, element_count(shape));
  MapBuilder map(operation);
  const Term at = position(map, ir::Type::i32);
  std::vector<ir::Value> results;
  std::vector<Tensor> outputs;
  std::vector<TapTable> tables;
  for (const Shape& shape : shapes) {
    const auto add = [&](Term term, DType dtype) {
      results.push_back(term.value);
      outputs.push_back(empty({length}, dtype, device));
      return outputs.back().slice(0, 0, element_count(shape)).reshape(shape);
    };
    const Term columns = at.scalar(shape[1]);
    const Term row = at / columns;
    const Tap tap = formula(tables.size(), row, at % columns);
    tables.push_back({add(tap.index, int32), add(tap.weight, float32)});
  }
  map.generate(std::move(results), outputs);
  return tables;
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
  return sum(operation, taps.detach(), weights, axis, dtype);
}

Tensor aligned_to(Tensor weights, int axis, int rank) {
  while (weights.rank() < rank - axis) weights = weights.unsqueeze(-1);
  return weights;
}

bool has_resample_kernel(const Tensor& x) {
  return view_of(x).storage->context().backend().supports({.primitive = ir::Resample{}});
}

void resample_into(std::string_view operation, const Tensor& x, int axis, const TapTable& table,
                   const Tensor& result) {
  if (result.numel() == 0) return;
  const auto aligned = [&](const Tensor& part) { return aligned_to(part, axis, x.rank() + 1); };
  Shape shape = result.shape();
  shape.insert(axis, aligned(table.indices).size(axis - result.rank() - 1));
  const auto taps_last = [&](const Tensor& part) {
    return movedim(aligned(part).expand(shape), axis, -1);
  };
  dispatch(operation, ir::Resample{},
           std::array{as_source(x, axis, result.shape()), taps_last(table.indices),
                      taps_last(table.weights)},
           {&result, 1});
}

Tensor resample(std::string_view operation, const Tensor& x, int axis, const TapTable& table,
                DType dtype) {
  Tensor result;
  if (has_resample_kernel(x)) {
    Shape shape = x.shape();
    shape[axis] = table.indices.size(1);
    result = empty_in_order(shape, memory_order({&x, 1}), dtype, x.device());
    resample_into(operation, x.detach(), axis, table, result);
  } else {
    const Tensor taps = gather_taps(x.detach(), axis, table.indices);
    result =
        weighted_sum(operation, taps, aligned_to(table.weights, axis, taps.rank()), axis, dtype);
  }
  if (autograd::needs(x)) {
    autograd::record(operation, result, {x}, {table.indices, table.weights},
                     [axis](autograd::Backward& backward) { resample_gradient(backward, axis); });
  }
  return result;
}

}  // namespace tenslet::ops
