// Comparisons, logic, and choosing by a condition.
#include <limits>
#include <utility>

#include <tenslet/ops.hpp>

#include "base/check.hpp"
#include "ops/formula.hpp"
#include "ops/map_builder.hpp"
#include "ops/promotion.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ir::Type;
using ir::Value;
using ops::common_dtype;
using ops::Formula;
using ops::MapBuilder;
using ops::Point;
using ops::with_gradient;

bool is_past_int32(const TensorOrNumber& integer) {
  const Number* number = integer.number();
  return number != nullptr && !std::in_range<std::int32_t>(number->as<std::int64_t>());
}

/// A number is rounded as the tensor's elements were, so that full(0.1, float16) equals 0.1.
Value load_compared(MapBuilder& map, const TensorOrNumber& operand, DType dtype) {
  const Value value = map.load(operand, ir::type_of(dtype));
  return operand.tensor() ? value : map.cast(value, dtype);
}

enum class Sides : std::uint8_t { as_given, swapped };

Tensor compare(std::string_view name, Op op, const TensorOrNumber& a, const TensorOrNumber& b,
               Sides sides = Sides::as_given) {
  DType dtype = common_dtype(name, {&a, &b});
  if (dtype == int32 && (is_past_int32(a) || is_past_int32(b))) dtype = int64;
  MapBuilder map(name);
  Value left = load_compared(map, a, dtype);
  Value right = load_compared(map, b, dtype);
  if (sides == Sides::swapped) std::swap(left, right);
  return map.evaluate(map.apply(op, left, right), bool_);
}

/// op(x, 0), in the type of x.
Value with_zero(MapBuilder& map, Op op, const Tensor& x) {
  const Type type = ir::type_of(x.dtype());
  const Value value = map.load(x, type);
  return map.apply(op, value, map.zero(type));
}

Tensor logical(std::string_view name, Op op, const Tensor& a, const Tensor& b) {
  MapBuilder map(name);
  const Value left = with_zero(map, Op::not_equal, a);
  const Value right = with_zero(map, Op::not_equal, b);
  return map.evaluate(map.apply(op, left, right), bool_);
}

}  // namespace

Tensor operator==(const TensorOrNumber& a, const TensorOrNumber& b) {
  return compare("equal", Op::equal, a, b);
}

Tensor operator!=(const TensorOrNumber& a, const TensorOrNumber& b) {
  return compare("not_equal", Op::not_equal, a, b);
}

Tensor operator<(const TensorOrNumber& a, const TensorOrNumber& b) {
  return compare("less", Op::less, a, b);
}

Tensor operator<=(const TensorOrNumber& a, const TensorOrNumber& b) {
  return compare("less_equal", Op::less_equal, a, b);
}

Tensor operator>(const TensorOrNumber& a, const TensorOrNumber& b) {
  return compare("greater", Op::less, a, b, Sides::swapped);
}

Tensor operator>=(const TensorOrNumber& a, const TensorOrNumber& b) {
  return compare("greater_equal", Op::less_equal, a, b, Sides::swapped);
}

Tensor logical_and(const Tensor& a, const Tensor& b) {
  return logical("logical_and", Op::minimum, a, b);
}

Tensor logical_or(const Tensor& a, const Tensor& b) {
  return logical("logical_or", Op::maximum, a, b);
}

Tensor logical_xor(const Tensor& a, const Tensor& b) {
  return logical("logical_xor", Op::not_equal, a, b);
}

Tensor logical_not(const Tensor& x) {
  MapBuilder map("logical_not");
  return map.evaluate(with_zero(map, Op::equal, x), bool_);
}

Tensor isnan(const Tensor& x) {
  MapBuilder map("isnan");
  const Value value = map.load(x, Type::f32);
  return map.evaluate(map.apply(Op::not_equal, value, value), bool_);
}

Tensor isfinite(const Tensor& x) {
  MapBuilder map("isfinite");
  const Value size = map.apply(Op::abs, map.load(x, Type::f32));
  const Value largest = map.constant(std::numeric_limits<float>::max());
  return map.evaluate(map.apply(Op::less_equal, size, largest), bool_);
}

Tensor where(const Tensor& condition, const TensorOrNumber& a, const TensorOrNumber& b) {
  require(condition.dtype() == bool_, "where: the condition must be bool, but is {}",
          condition.dtype());
  const DType dtype = common_dtype("where", {&a, &b});
  MapBuilder map("where");
  const Value holds = map.load(condition, Type::i32);
  const Value chosen = map.load(a, ir::type_of(dtype));
  const Value otherwise = map.load(b, ir::type_of(dtype));
  const Formula of_a = [](Point& at) {
    return only_where(at.operand(0)(Op::convert), at.gradient());
  };
  const Formula of_b = [](Point& at) {
    return except_where(at.operand(0)(Op::convert), at.gradient());
  };
  const TensorOrNumber first = condition;
  return with_gradient("where",
                       map.evaluate(map.apply(Op::select, holds, chosen, otherwise), dtype),
                       {&first, &a, &b}, {nullptr, of_a, of_b});
}

}  // namespace tenslet
