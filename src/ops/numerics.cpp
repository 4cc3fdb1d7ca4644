#include <algorithm>
#include <limits>
#include <numbers>
#include <string_view>
#include <vector>

#include <tenslet/indexing.hpp>
#include <tenslet/numerics.hpp>
#include <tenslet/shaping.hpp>
#include <tenslet/sorting.hpp>

#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/elementary.hpp"
#include "ops/layout.hpp"
#include "ops/promotion.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ops::MapBuilder;
using ops::Point;
using ops::Term;
using std::numbers::pi;
using namespace ops::elementary;

constexpr float infinity = std::numeric_limits<float>::infinity();

Term has_sign_bit(Term x) {
  if (x.type() != ir::Type::f32) return less(x, 0);
  return less(x(Op::bitcast), 0);
}

Tensor equals_infinity(std::string_view name, const Tensor& x, float value) {
  MapBuilder map(name);
  return map.evaluate(ops::equal(load(map, x, ir::Type::f32), value).value, bool_);
}

Term sinc_gradient(Point& at) {
  const Term x = at.operand(0);
  const Term angle = pi * x;
  const Term squared = angle * angle;
  // The two terms of the closed form cancel near zero, where the Taylor series is exact enough.
  const Term series = pi * angle * (squared * (1.0 / 30 - squared / 840) - 1.0 / 3);
  const Term closed = (angle(Op::cos) - angle(Op::sin) / angle) / x;
  return at.gradient() * select(less(squared, 0.1), series, closed);
}

/// Both x and 1 - x lie in [low, 1 - low].
Term is_between(Term x, Term low) { return both(at_most(low, x), at_most(low, 1 - x)); }

/// For a composite of several steps, which rounds a half-precision result only once.
Tensor in_float32(const Tensor& x) { return is_float(x.dtype()) ? x.to(float32) : x; }

}  // namespace

Tensor frac(const Tensor& x) {
  ops::require_float("frac", "x", x.dtype());
  return ops::pointwise("frac", x.dtype(), {x},
                        [](Point& at) { return at.operand(0) - at.operand(0)(Op::trunc); },
                        {[](Point& at) { return at.gradient(); }});
}

Tensor signbit(const Tensor& x) {
  MapBuilder map("signbit");
  return map.evaluate(has_sign_bit(load(map, x)).value, bool_);
}

Tensor isposinf(const Tensor& x) { return equals_infinity("isposinf", x, infinity); }

Tensor isneginf(const Tensor& x) { return equals_infinity("isneginf", x, -infinity); }

Tensor deg2rad(const Tensor& x) { return x * (pi / 180); }

Tensor rad2deg(const Tensor& x) { return x * (180 / pi); }

Tensor copysign(const TensorOrNumber& a, const TensorOrNumber& b) {
  return ops::pointwise(
      "copysign", ops::as_float(ops::common_dtype("copysign", {&a, &b})), {a, b},
      [](Point& at) {
        const Term size = abs(at.operand(0));
        return select(has_sign_bit(at.operand(1)), -size, size);
      },
      {[](Point& at) { return at.gradient() * sign(at.operand(0)) * sign(at.result()); }, nullptr});
}

Tensor sinc(const Tensor& x) {
  const ops::Formula value = [](Point& at) {
    const Term angle = pi * at.operand(0);
    return select(ops::equal(angle, 0), 1, angle(Op::sin) / angle);
  };
  return ops::pointwise("sinc", ops::as_float(x.dtype()), {x}, value, {sinc_gradient});
}

Tensor logit(const Tensor& x, std::optional<double> eps) {
  const DType dtype = ops::as_float(x.dtype());
  static constexpr ops::Formula slope = [](Point& at) {
    return at.gradient() / (at.operand(0) * (1 - at.operand(0)));
  };
  if (!eps) {
    const ops::Formula gradient = [](Point& at) {
      const Term p = at.operand(0);
      return select(is_between(p, p.constant(0)), slope(at),
                    std::numeric_limits<float>::quiet_NaN());
    };
    return ops::pointwise("logit", dtype, {x},
                          [](Point& at) { return log(at.operand(0) / (1 - at.operand(0))); },
                          {gradient});
  }
  require(*eps >= 0 && *eps <= 0.5, "logit: eps must be in [0, 0.5], but is {}", *eps);
  const ops::Formula value = [](Point& at) {
    // 1 - x is limited by itself, since float32 cannot hold 1 - eps for a small eps.
    const Term low = at.operand(1);
    const auto limited = [&](Term p) { return minimum(maximum(p, low), 1 - low); };
    return log(limited(at.operand(0)) / limited(1 - at.operand(0)));
  };
  return ops::pointwise("logit", dtype, {x, *eps}, value, {[](Point& at) {
                          return only_where(is_between(at.operand(0), at.operand(1)), slope(at));
                        }});
}

Tensor count_nonzero(const Tensor& x, const Axes& axis) {
  MapBuilder map("count_nonzero");
  const Term counted = not_equal(load(map, x), 0).to(ir::Type::i64);
  return map.reduce(ir::Reduce::Kind::sum, counted.value, axis, false, int64);
}

Tensor nansum(const Tensor& x, const Axes& axis, bool keepdims) {
  return sum(is_float(x.dtype()) ? where(isnan(x), 0, x) : x, axis, keepdims);
}

Tensor nanmean(const Tensor& x, const Axes& axis, bool keepdims) {
  ops::require_float("nanmean", "x", x.dtype());
  const Tensor is_number = logical_not(isnan(x));
  const Tensor total = sum(where(is_number, x, 0), axis, keepdims, float32);
  return (total / sum(is_number, axis, keepdims, float32)).to(x.dtype());
}

Tensor isin(const Tensor& x, const TensorOrNumber& candidates, bool invert) {
  const auto compare = [&](const TensorOrNumber& other) {
    return invert ? x != other : x == other;
  };
  const Tensor* list = candidates.tensor();
  if (list == nullptr) return compare(candidates);
  ops::require_same_device("isin", x, *list);
  if (list->numel() == 0) return full(x.shape(), invert, bool_, x.device());
  // A search keeps time and memory from growing with the product of the two sizes.
  const Tensor sorted = sort(flatten(list->detach())).values;
  const Tensor nearest = minimum(searchsorted(sorted, flatten(x.detach())), sorted.numel() - 1);
  return compare(index_select(sorted, 0, nearest).reshape(x.shape()));
}

bool equal(const Tensor& a, const Tensor& b) {
  ops::require_same_device("equal", a, b);
  return a.shape() == b.shape() && all(a == b).item<bool>();
}

Tensor diff(const Tensor& x, const DiffOptions& options) {
  const int axis = checked_axis("diff", options.axis, x.rank());
  require(options.n >= 0, "diff: n must not be negative, but is {}", options.n);
  if (options.n == 0) return x.clone();
  std::vector parts{x};
  if (options.prepend) parts.insert(parts.begin(), *options.prepend);
  if (options.append) parts.push_back(*options.append);
  const Tensor whole = parts.size() > 1 ? concat(parts, axis) : x;

  Tensor result = options.n > 1 ? in_float32(whole) : whole;
  for (std::int64_t left = std::min(options.n, whole.size(axis)); left > 0; --left) {
    const Tensor later = result.slice(axis, 1);
    const Tensor earlier = result.slice(axis, 0, -1);
    result = whole.dtype() == bool_ ? later != earlier : later - earlier;
  }
  return result.to(whole.dtype());
}

Tensor cross(const Tensor& a, const Tensor& b, std::optional<int> axis) {
  const Shape& shape = a.shape();
  const auto first = static_cast<int>(std::ranges::find(shape, 3) - shape.begin());
  const int along = axis ? checked_axis("cross", *axis, a.rank()) : first;
  require(a.rank() == b.rank() && along < a.rank() && a.size(along) == 3 && b.size(along) == 3,
          "cross: expected one rank, and three elements along the axis, but got {} and {}", shape,
          b.shape());
  // In (x, y, z, x, y), the two rotations of a vector are both slices.
  const auto rotations = [&](const Tensor& vectors) {
    const Tensor cycle = in_float32(concat({vectors, vectors.slice(along, 0, 2)}, along));
    return std::pair(cycle.slice(along, 1, 4), cycle.slice(along, 2, 5));
  };
  const auto [a_next, a_last] = rotations(a);
  const auto [b_next, b_last] = rotations(b);
  return (a_next * b_last - a_last * b_next).to(ops::promote(a.dtype(), b.dtype()));
}

Tensor kron(const Tensor& a, const Tensor& b) {
  const int rank = std::max(a.rank(), b.rank());
  require(2 * rank <= max_rank, "kron: expected at most {} axes, but got {} and {}", max_rank / 2,
          a.shape(), b.shape());
  Tensor blocks = ops::with_rank(a, rank);
  Tensor within = ops::with_rank(b, rank);
  Shape shape;
  for (int axis = 0; axis < 2 * rank; axis += 2) {
    shape.push_back(blocks.size(axis) * within.size(axis));
    blocks = blocks.unsqueeze(axis + 1);
    within = within.unsqueeze(axis);
  }
  return (blocks * within).reshape(shape);
}

}  // namespace tenslet
