#include "autograd/arithmetic.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <vector>

#include "runtime/overlap.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet::autograd {
namespace {

using ir::Type;

/// The axes from the outermost in memory to the innermost, which is how kernels walk best.
Dims outermost_first(const Tensor& tensor) {
  Dims order = tensor.shape();
  std::iota(order.begin(), order.end(), 0);
  const Strides& strides = tensor.strides();
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::int64_t axis) { return strides[static_cast<int>(axis)]; });
  return order;
}

}  // namespace

void fill(const Tensor& target, float value) {
  ir::Map map;
  map.body.results = {map.body.constant(value)};
  dispatch("fill gradient", map, {}, std::array{target.permute(outermost_first(target))});
}

void add_into(const Tensor& target, const Tensor& a, const Tensor& b) {
  ir::Map map;
  const ir::Value left = map.body.input(0, Type::f32);
  map.body.results = {map.body.apply(ir::Op::add, left, map.body.input(1, Type::f32))};
  const Dims order = outermost_first(target);
  dispatch("add gradients", map, std::array{a.permute(order), b.permute(order)},
           std::array{target.permute(order)});
}

void add_in_place(const Tensor& target, const Tensor& source) {
  if (!runtime::overlaps_itself(view_of(target).layout)) return add_into(target, target, source);
  // Windows that overlap: one pass for each place along the shortest axis.
  const auto length = [](std::int64_t size) { return size > 1 ? size : max_extent; };
  const Shape& shape = target.shape();
  const auto axis = static_cast<int>(std::ranges::min_element(shape, {}, length) - shape.begin());
  for (std::int64_t at = 0; at < shape[axis]; ++at) {
    add_in_place(target.select(axis, at), source.select(axis, at));
  }
}

void accumulate(const Tensor& gradient, const Tensor& term) {
  if (gradient.dtype() == float32) return add_into(gradient, gradient, term);
  const Dims order = outermost_first(gradient);
  std::vector<Tensor> inputs{gradient.permute(order), term.permute(order)};
  ir::Map map;
  ir::Expr& body = map.body;
  ir::Value earlier = body.input(0, Type::f32);
  const ir::Value added = body.input(1, Type::f32);

  Tensor sum = gradient.state().float32_sum;
  if (sum.defined()) {
    // An element that no longer rounds from its sum has been written since, as by clipping.
    inputs.push_back(sum.permute(order));
    const ir::Value exact = body.input(2, Type::f32);
    const ir::Op round = gradient.dtype() == float16 ? ir::Op::round_f16 : ir::Op::round_bf16;
    const ir::Value is_current = body.apply(ir::Op::equal, body.apply(round, exact), earlier);
    earlier = body.apply(ir::Op::select, is_current, exact, earlier);
  } else {
    sum = empty_strided(gradient.shape(), gradient.strides(), float32, gradient.device());
  }
  const ir::Value total = body.apply(ir::Op::add, earlier, added);
  body.results = {total, total};
  dispatch("add gradients", map, inputs, std::array{gradient.permute(order), sum.permute(order)});
  gradient.state().float32_sum = sum;
}

void sum_into(const Tensor& target, const Tensor& source) {
  const int added = source.rank() - target.rank();
  Dims order;
  Dims reduced;
  Shape sizes;
  Strides strides;
  for (const std::int64_t axis : outermost_first(source)) {
    const int own = static_cast<int>(axis) - added;
    if (own < 0 || target.size(own) != source.size(static_cast<int>(axis))) {
      reduced.push_back(axis);
      continue;
    }
    order.push_back(axis);
    sizes.push_back(target.size(own));
    strides.push_back(target.strides()[own]);
  }
  for (const std::int64_t axis : reduced) order.push_back(axis);
  dispatch("sum gradient",
           ir::Reduce{ir::Reduce::Kind::sum, reduced.size(), ir::Expr::identity(Type::f32)},
           std::array{source.permute(order)}, std::array{target.as_strided(sizes, strides)});
}

}  // namespace tenslet::autograd
