// Arithmetic and comparisons, with their gradients and the rules that choose their dtypes. Where an
// operation has no derivative, its gradient is PyTorch's.
#include <limits>
#include <utility>

#include <tenslet/ops.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/map_builder.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ir::Type;
using ir::Value;
using ops::Formula;
using ops::MapBuilder;
using ops::Point;
using ops::Term;
using ops::with_gradient;

enum class Kind : std::uint8_t { boolean, integer, floating };

Kind kind_of(DType dtype) {
  if (is_float(dtype)) return Kind::floating;
  return dtype == bool_ ? Kind::boolean : Kind::integer;
}

DType default_dtype(const Number& number) {
  if (std::holds_alternative<double>(number)) return float32;
  return std::holds_alternative<bool>(number) ? bool_ : int32;
}

DType promote(DType a, DType b) {
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  return a == b ? a : float32;
}

DType common_dtype(std::string_view name, std::initializer_list<const TensorOrNumber*> operands) {
  DType tensors = bool_;
  DType numbers = bool_;
  for (const TensorOrNumber* operand : operands) {
    if (const Tensor* tensor = operand->tensor()) {
      ops::require_arithmetic(name, tensor->dtype());
      tensors = promote(tensors, tensor->dtype());
    } else {
      numbers = promote(numbers, default_dtype(*operand->number()));
    }
  }
  return kind_of(numbers) > kind_of(tensors) ? numbers : tensors;
}

DType result_dtype(std::string_view name, Op op, const TensorOrNumber& a, const TensorOrNumber& b) {
  const DType dtype = common_dtype(name, {&a, &b});
  require(dtype != bool_ || op != Op::subtract,
          "{}: both operands are bool; use != for their difference, or cast them", name);
  return (op == Op::divide || op == Op::power) && !is_float(dtype) ? float32 : dtype;
}

Value combine(MapBuilder& map, Op op, const TensorOrNumber& a, const TensorOrNumber& b,
              DType dtype) {
  const Value left = map.load(a, ir::type_of(dtype));
  const Value right = map.load(b, ir::type_of(dtype));
  // true + true is true.
  return map.apply(dtype == bool_ && op == Op::add ? Op::maximum : op, left, right);
}

Term as_it_is(Point& at) { return at.gradient(); }

Term negated(Point& at) { return -at.gradient(); }

template <std::size_t factor>
Term times_operand(Point& at) {
  return at.gradient() * at.operand(factor);
}

Term of_dividend(Point& at) { return at.gradient() / at.operand(1); }

Term of_divisor(Point& at) { return -of_dividend(at) * (at.operand(0) / at.operand(1)); }

Term of_base(Point& at) {
  const Term exponent = at.operand(1);
  const Term slope = exponent * at.operand(0)(Op::power, -1 + exponent);
  return except_where(equal(exponent, exponent.constant(0)), at.gradient() * slope);
}

Term of_exponent(Point& at) {
  const Term base = at.operand(0);
  const Term zero = base.constant(0);
  const Term is_flat = both(equal(base, zero), at_most(zero, at.operand(1)));
  return except_where(is_flat, at.gradient() * base(Op::power, at.operand(1)) * base(Op::log));
}

/// Nothing if operand `low` is the smaller, and half if they tie.
template <std::size_t low>
Term unless_smaller(Point& at) {
  const Term a = at.operand(low);
  const Term b = at.operand(1 - low);
  return except_where(less(a, b), select(equal(a, b), 0.5F * at.gradient(), at.gradient()));
}

std::pair<Formula, Formula> gradients_of(Op op) {
  // clang-format off
  switch (op) {
    case Op::add:      return {as_it_is, as_it_is};
    case Op::subtract: return {as_it_is, negated};
    case Op::multiply: return {times_operand<1>, times_operand<0>};
    case Op::divide:   return {of_dividend, of_divisor};
    case Op::power:    return {of_base, of_exponent};
    case Op::maximum:  return {unless_smaller<0>, unless_smaller<1>};
    default:           return {unless_smaller<1>, unless_smaller<0>};
  }
  // clang-format on
}

Tensor binary(std::string_view name, Op op, const TensorOrNumber& a, const TensorOrNumber& b) {
  const DType dtype = result_dtype(name, op, a, b);
  MapBuilder map(name);
  const auto [of_a, of_b] = gradients_of(op);
  return with_gradient(name, map.evaluate(combine(map, op, a, b, dtype), dtype), {&a, &b},
                       {of_a, of_b});
}

/// Computes aside and copies, since the gradient may need the values that are overwritten.
void update_with_history(std::string_view name, Op op, const Tensor& destination,
                         const TensorOrNumber& b) {
  const Tensor* other = b.tensor();
  require(
      !other || ops::broadcast_shape(destination.shape(), other->shape()) == destination.shape(),
      "{}: shape {} does not broadcast to the destination's {}", name,
      other ? other->shape() : Shape(), destination.shape());
  const bool saves = other != nullptr && (op == Op::multiply || op == Op::divide);
  const bool is_shared = saves && view_of(*other).storage == view_of(destination).storage;
  const Tensor before = saves && autograd::needs(*other) ? destination.clone() : destination;
  destination.copy_(binary(name, op, before, is_shared ? other->clone() : b));
}

Value rounded(MapBuilder& map, Value value, DType dtype) {
  if (dtype != float16 && dtype != bfloat16) return value;
  return map.apply(dtype == float16 ? Op::round_f16 : Op::round_bf16, value);
}

void update(std::string_view name, Op op, const Tensor& destination, const TensorOrNumber& b) {
  const TensorOrNumber a = destination;
  const DType dtype = result_dtype(name, op, a, b);
  require(kind_of(dtype) <= kind_of(destination.dtype()),
          "{}: the result is {}, which a destination of {} cannot hold", name, dtype,
          destination.dtype());
  if (autograd::tracks_writes(name, destination) || (b.tensor() && autograd::needs(*b.tensor()))) {
    return update_with_history(name, op, destination, b);
  }
  MapBuilder map(name);
  const Value result = combine(map, op, a, b, dtype);
  // A wider result is cast, and whatever is fused with a cast sees it rounded.
  map.store(dtype == destination.dtype() ? result : rounded(map, result, destination.dtype()),
            destination);
}

/// A number is rounded as the tensor's elements were, so that full(0.1, float16) equals 0.1.
Value load_compared(MapBuilder& map, const TensorOrNumber& operand, DType dtype) {
  const Value value = map.load(operand, ir::type_of(dtype));
  return operand.tensor() ? value : rounded(map, value, dtype);
}

enum class Sides : std::uint8_t { as_given, swapped };

Tensor compare(std::string_view name, Op op, const TensorOrNumber& a, const TensorOrNumber& b,
               Sides sides = Sides::as_given) {
  const DType dtype = common_dtype(name, {&a, &b});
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

Tensor operator+(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("add", Op::add, a, b);
}

Tensor operator-(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("subtract", Op::subtract, a, b);
}

Tensor operator*(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("multiply", Op::multiply, a, b);
}

Tensor operator/(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("divide", Op::divide, a, b);
}

Tensor pow(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("pow", Op::power, a, b);
}

Tensor maximum(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("maximum", Op::maximum, a, b);
}

Tensor minimum(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("minimum", Op::minimum, a, b);
}

Tensor clamp(const Tensor& x, const TensorOrNumber& low, const TensorOrNumber& high) {
  const TensorOrNumber operand = x;
  const DType dtype = common_dtype("clamp", {&operand, &low, &high});
  MapBuilder map("clamp");
  const Value raised = combine(map, Op::maximum, operand, low, dtype);
  const Value clamped = map.apply(Op::minimum, raised, map.load(high, ir::type_of(dtype)));
  const Formula of_x = [](Point& at) {
    const Term value = at.operand(0);
    const Term is_within = both(at_most(at.operand(1), value), at_most(value, at.operand(2)));
    return only_where(is_within, at.gradient());
  };
  const Formula of_low = [](Point& at) {
    const Term bound = at.operand(1);
    return only_where(both(less(at.operand(0), bound), less(bound, at.operand(2))), at.gradient());
  };
  const Formula of_high = [](Point& at) {
    const Term bound = at.operand(2);
    return only_where(either(less(bound, at.operand(0)), less(bound, at.operand(1))),
                      at.gradient());
  };
  return with_gradient("clamp", map.evaluate(clamped, dtype), {&operand, &low, &high},
                       {of_x, of_low, of_high});
}

const Tensor& operator+=(const Tensor& a, const TensorOrNumber& b) {
  update("add in place", Op::add, a, b);
  return a;
}

const Tensor& operator-=(const Tensor& a, const TensorOrNumber& b) {
  update("subtract in place", Op::subtract, a, b);
  return a;
}

const Tensor& operator*=(const Tensor& a, const TensorOrNumber& b) {
  update("multiply in place", Op::multiply, a, b);
  return a;
}

const Tensor& operator/=(const Tensor& a, const TensorOrNumber& b) {
  update("divide in place", Op::divide, a, b);
  return a;
}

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
