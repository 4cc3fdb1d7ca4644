#include "ops/reduction.hpp"

#include <algorithm>
#include <bitset>
#include <limits>
#include <utility>

#include <tenslet/ops.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/layout.hpp"
#include "ops/promotion.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using Kind = ir::Reduce::Kind;
using ir::Op;
using ops::MapBuilder;
using ops::Term;

class AxisSet {
 public:
  AxisSet(std::string_view name, const Axes& axes, const Shape& shape) {
    const std::optional<Dims>& list = axes.list();
    if (!list) {
      members_.set();
      return;
    }
    for (const std::int64_t given : *list) {
      // As in PyTorch, a tensor without axes may be reduced along axis 0 or -1.
      const int axis = checked_axis(name, given, std::max(shape.size(), 1));
      require(!contains(axis), "{}: axes {} name axis {} twice", name, *list, axis);
      members_.set(static_cast<std::size_t>(axis));
    }
  }

  bool contains(std::int64_t axis) const { return members_[static_cast<std::size_t>(axis)]; }

 private:
  std::bitset<max_rank> members_;
};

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
  require(count > 0 || kind == Kind::sum || kind == Kind::mean || kind == Kind::prod,
          "{}: there is nothing to reduce along axes {} of shape {}", name, reduced, shape);
  if (kind == Kind::argmax) {
    require(count <= std::numeric_limits<std::int32_t>::max(),
            "{}: int32 cannot count the {} positions along axes {} of shape {}", name, count,
            reduced, shape);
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

/// Of x cast to `dtype`, which the result has.
Tensor reduce(std::string_view name, Kind kind, const Tensor& x, const Axes& axes, bool keepdims,
              DType dtype) {
  ops::require_arithmetic(name, dtype);
  MapBuilder map(name);
  const Term value = load(map, x);
  return map.reduce(kind, (dtype == x.dtype() ? value : value.to(dtype)).value, axes, keepdims,
                    dtype);
}

/// The product of the others, for each element. Dividing the whole product by a zero would lose it.
Tensor product_gradient(const Tensor& x, const Tensor& gradient, const Axes& axes) {
  constexpr std::string_view name = "prod gradient";
  MapBuilder counting(name);
  const Term is_zero = equal(load(counting, x), 0);
  const Tensor zeros = counting.reduce(Kind::sum, is_zero.value, axes, true, int32);

  MapBuilder multiplying(name);
  const Term factor = load(multiplying, x);
  const Tensor product = multiplying.reduce(Kind::prod, select(equal(factor, 0), 1, factor).value,
                                            axes, true, float32);

  MapBuilder map(name);
  const Term own = load(map, x);
  const Term others = load(map, product) / select(equal(own, 0), 1, own);
  const Term has_no_other_zero = equal(load(map, zeros), equal(own, 0));
  return map.evaluate((load(map, gradient) * only_where(has_no_other_zero, others)).value,
                      x.dtype());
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
  if (kind == Kind::prod) return backward.add(0, product_gradient(x, gradient, axes));
  const Tensor is_chosen = logical_or(x == backward.saved(1).reshape(kept), isnan(x));
  backward.add(0, where(is_chosen, gradient / sum(is_chosen, axes, true, int32), 0));
}

Tensor reduce_with_gradient(std::string_view name, Kind kind, const Tensor& x, const Axes& axes,
                            bool keepdims, DType dtype) {
  Tensor result = reduce(name, kind, x, axes, keepdims, dtype);
  if (!autograd::needs(x) || !is_float(dtype)) return result;
  const bool chooses = kind == Kind::max || kind == Kind::min;
  autograd::record(
      name, result, {x},
      {autograd::only_if(chooses || kind == Kind::prod, x), autograd::only_if(chooses, result)},
      [kind, shape = x.shape(), axes](autograd::Backward& backward) {
        reduce_gradient(backward, kind, shape, axes);
      });
  return result;
}

/// Whether all elements are other than zero, under `prod`, or any, under `sum`.
Tensor truth(std::string_view name, Kind kind, const Tensor& x, const Axes& axes, bool keepdims) {
  // A sum of bools would pass 1, but only a sum or a product may be of nothing.
  if (x.numel() > 0) kind = kind == Kind::sum ? Kind::max : Kind::min;
  return reduce(name, kind, x, axes, keepdims, bool_);
}

Tensor accumulate(std::string_view name, Kind kind, const Tensor& x, const Axes& axes,
                  bool keepdims, std::optional<DType> dtype) {
  if (dtype == bool_) return truth(name, kind, x, axes, keepdims);
  return reduce_with_gradient(name, kind, x, axes, keepdims,
                              dtype.value_or(ops::widened(x.dtype())));
}

}  // namespace

Tensor ops::largest_magnitude(std::string_view operation, const Tensor& x, const Axes& axes) {
  MapBuilder map(operation);
  return map.reduce(Kind::max, load(map, x)(Op::abs).value, axes, true, x.dtype());
}

Tensor sum(const Tensor& x, const Axes& axis, bool keepdims, std::optional<DType> dtype) {
  return accumulate("sum", Kind::sum, x, axis, keepdims, dtype);
}

Tensor prod(const Tensor& x, const Axes& axis, bool keepdims, std::optional<DType> dtype) {
  return accumulate("prod", Kind::prod, x, axis, keepdims, dtype);
}

Tensor mean(const Tensor& x, const Axes& axis, bool keepdims, std::optional<DType> dtype) {
  const DType result = dtype.value_or(ops::as_float(x.dtype()));
  ops::require_float("mean", "dtype", result);
  return reduce_with_gradient("mean", Kind::mean, x, axis, keepdims, result);
}

Tensor any(const Tensor& x, const Axes& axis, bool keepdims) {
  return truth("any", Kind::sum, x, axis, keepdims);
}

Tensor all(const Tensor& x, const Axes& axis, bool keepdims) {
  return truth("all", Kind::prod, x, axis, keepdims);
}

Tensor max(const Tensor& x, const Axes& axis, bool keepdims) {
  return reduce_with_gradient("max", Kind::max, x, axis, keepdims, x.dtype());
}

Tensor min(const Tensor& x, const Axes& axis, bool keepdims) {
  return reduce_with_gradient("min", Kind::min, x, axis, keepdims, x.dtype());
}

Tensor argmax(const Tensor& x, const Axes& axis, bool keepdims) {
  MapBuilder map("argmax");
  return map.reduce(Kind::argmax, load(map, x).value, axis, keepdims, int32);
}

Tensor argmin(const Tensor& x, const Axes& axis, bool keepdims) {
  MapBuilder map("argmin");
  const Term value = load(map, x);
  // The least integer has no negative, but inverting the bits reverses the order too.
  const Term reversed = is_float(x.dtype()) ? -value : value(Op::bit_xor, -1);
  return map.reduce(Kind::argmax, reversed.value, axis, keepdims, int32);
}

}  // namespace tenslet
