#include "ops/reduction.hpp"

#include <bitset>
#include <limits>
#include <utility>

#include <tenslet/ops.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using Kind = ir::Reduce::Kind;

class AxisSet {
 public:
  AxisSet(std::string_view name, const Axes& axes, const Shape& shape) {
    const std::optional<Dims>& list = axes.list();
    if (!list) {
      members_.set();
      return;
    }
    for (const std::int64_t given : *list) {
      const int axis = checked_axis(name, given, shape.size());
      require(!contains(axis), "{}: axes {} name axis {} twice", name, *list, axis);
      members_.set(static_cast<std::size_t>(axis));
    }
  }

  bool contains(std::int64_t axis) const { return members_[static_cast<std::size_t>(axis)]; }

 private:
  std::bitset<max_rank> members_;
};

DType result_dtype(Kind kind, DType dtype) {
  if (kind == Kind::argmax || (kind == Kind::sum && dtype == bool_)) return int32;
  return kind == Kind::mean && !is_float(dtype) ? float32 : dtype;
}

ir::Expr prologue(Kind kind, DType dtype, bool of_magnitudes) {
  ir::Expr expr = ir::Expr::identity(ir::type_of(dtype));
  if (of_magnitudes) expr.results[0] = expr.apply(ir::Op::abs, expr.results[0]);
  if (kind == Kind::mean && !is_float(dtype))
    expr.results[0] = expr.apply(ir::Op::convert, expr.results[0]);
  return expr;
}

}  // namespace

Dims ops::reduced_axes(std::string_view operation, const Axes& axes, const Shape& shape) {
  const AxisSet is_reduced(operation, axes, shape);
  Dims reduced;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (is_reduced.contains(axis)) reduced.push_back(axis);
  }
  return reduced;
}

Tensor ops::reduce_expression(std::string_view name, Kind kind, ir::Expr expression,
                              std::span<Tensor> inputs, std::span<const ir::Word> scalars,
                              const Axes& axes, bool keepdims, DType dtype) {
  const Shape shape = inputs[0].shape();
  const AxisSet is_reduced(name, axes, shape);

  // The primitive wants the kept axes and then the reduced ones. Each group goes in memory order.
  const Dims memory_order = ops::memory_order(inputs);
  Dims order;
  Dims reduced;
  Shape result_shape = shape;
  std::int64_t count = 1;
  for (const std::int64_t axis : memory_order) {
    (is_reduced.contains(axis) ? reduced : order).push_back(axis);
    if (is_reduced.contains(axis)) count *= std::exchange(result_shape[static_cast<int>(axis)], 1);
  }
  require(count > 0 || kind == Kind::sum || kind == Kind::mean,
          "{}: there is nothing to reduce along axes {} of shape {}", name, reduced, shape);
  if (kind == Kind::argmax) {
    require(count <= std::numeric_limits<std::int32_t>::max(),
            "argmax: int32 cannot count the {} positions along axes {} of shape {}", count, reduced,
            shape);
    // Positions are row-major, whatever the layout.
    std::sort(reduced.begin(), reduced.end());
  }

  Tensor result = ops::empty_in_order(result_shape, memory_order, dtype, inputs[0].device());
  const auto view_along = [&](const Dims& kept) {
    Shape sizes = kept;
    Strides strides = kept;
    for (int at = 0; at < kept.size(); ++at) {
      sizes[at] = shape[static_cast<int>(kept[at])];
      strides[at] = result.strides()[static_cast<int>(kept[at])];
    }
    return result.as_strided(sizes, strides);
  };
  Dims kept = order;
  Tensor output = view_along(kept);
  for (const std::int64_t axis : reduced) order.push_back(axis);
  if (!ops::is_row_major(order)) {
    for (Tensor& input : inputs) input = input.permute(order);
  }
  dispatch(name, ir::Reduce{kind, reduced.size(), std::move(expression)}, inputs, {&output, 1},
           scalars);

  if (keepdims) return result;
  if (ops::is_row_major(kept)) return output;
  std::sort(kept.begin(), kept.end());
  return view_along(kept);
}

namespace {

Tensor reduce(std::string_view name, Kind kind, Tensor x, const Axes& axes, bool keepdims,
              bool of_magnitudes = false) {
  const DType dtype = x.dtype();
  ops::require_arithmetic(name, dtype);
  return ops::reduce_expression(name, kind, prologue(kind, dtype, of_magnitudes), {&x, 1}, {}, axes,
                                keepdims, result_dtype(kind, dtype));
}

/// Elements that tie for a maximum or a minimum share its gradient equally.
void reduce_gradient(autograd::Backward& backward, Kind kind, const Shape& shape,
                     const Axes& axes) {
  const AxisSet is_reduced("backward", axes, shape);
  Shape kept = shape;
  std::int64_t count = 1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (is_reduced.contains(axis)) count *= std::exchange(kept[axis], 1);
  }
  const Tensor gradient = backward.gradient().reshape(kept);
  if (kind == Kind::sum) return backward.add(0, gradient.expand(shape));
  if (kind == Kind::mean) return backward.add(0, (gradient / count).expand(shape));
  const Tensor& x = backward.saved(0);
  const Tensor is_chosen = logical_or(x == backward.saved(1).reshape(kept), isnan(x));
  backward.add(0, where(is_chosen, gradient / sum(is_chosen, axes, true), 0));
}

Tensor reduce_with_gradient(std::string_view name, Kind kind, const Tensor& x, const Axes& axes,
                            bool keepdims) {
  Tensor result = reduce(name, kind, x, axes, keepdims);
  if (!autograd::needs(x)) return result;
  const bool chooses = kind == Kind::max || kind == Kind::min;
  autograd::record(name, result, {x},
                   {autograd::only_if(chooses, x), autograd::only_if(chooses, result)},
                   [kind, shape = x.shape(), axes](autograd::Backward& backward) {
                     reduce_gradient(backward, kind, shape, axes);
                   });
  return result;
}

}  // namespace

Tensor ops::largest_magnitude(std::string_view operation, const Tensor& x, const Axes& axes) {
  return reduce(operation, Kind::max, x, axes, true, true);
}

Tensor sum(const Tensor& x, const Axes& axis, bool keepdims) {
  return reduce_with_gradient("sum", Kind::sum, x, axis, keepdims);
}

Tensor mean(const Tensor& x, const Axes& axis, bool keepdims) {
  return reduce_with_gradient("mean", Kind::mean, x, axis, keepdims);
}

Tensor max(const Tensor& x, const Axes& axis, bool keepdims) {
  return reduce_with_gradient("max", Kind::max, x, axis, keepdims);
}

Tensor min(const Tensor& x, const Axes& axis, bool keepdims) {
  return reduce_with_gradient("min", Kind::min, x, axis, keepdims);
}

Tensor argmax(const Tensor& x, const Axes& axis, bool keepdims) {
  return reduce("argmax", Kind::argmax, x, axis, keepdims);
}

}  // namespace tenslet
