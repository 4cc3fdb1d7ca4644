// Arithmetic, comparisons and functions of one element, with the rules that choose their dtypes.
#include <limits>

#include <tenslet/ops.hpp>

#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/map_builder.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ir::Type;
using ir::Value;
using ops::MapBuilder;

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

DType as_float(DType dtype) { return is_float(dtype) ? dtype : float32; }

DType result_dtype(std::string_view name, Op op, const TensorOrNumber& a, const TensorOrNumber& b) {
  const DType dtype = common_dtype(name, {&a, &b});
  require(dtype != bool_ || op != Op::subtract,
          "{}: both operands are bool; use != for their difference, or cast them", name);
  return op == Op::divide || op == Op::power ? as_float(dtype) : dtype;
}

Value combine(MapBuilder& map, Op op, const TensorOrNumber& a, const TensorOrNumber& b,
              DType dtype) {
  const Value left = map.load(a, ir::type_of(dtype));
  const Value right = map.load(b, ir::type_of(dtype));
  // true + true is true.
  return map.apply(dtype == bool_ && op == Op::add ? Op::maximum : op, left, right);
}

Tensor binary(std::string_view name, Op op, const TensorOrNumber& a, const TensorOrNumber& b) {
  const DType dtype = result_dtype(name, op, a, b);
  MapBuilder map(name);
  return map.evaluate(combine(map, op, a, b, dtype), dtype);
}

void update(std::string_view name, Op op, const Tensor& destination, const TensorOrNumber& b) {
  const TensorOrNumber a = destination;
  const DType dtype = result_dtype(name, op, a, b);
  require(kind_of(dtype) <= kind_of(destination.dtype()),
          "{}: the result is {}, which a destination of {} cannot hold", name, dtype,
          destination.dtype());
  MapBuilder map(name);
  map.store(combine(map, op, a, b, dtype), destination);
}

/// A number is rounded as the tensor's elements were, so that full(0.1, float16) equals 0.1.
Value load_compared(MapBuilder& map, const TensorOrNumber& operand, DType dtype) {
  const Value value = map.load(operand, ir::type_of(dtype));
  if (operand.tensor() || (dtype != float16 && dtype != bfloat16)) return value;
  return map.apply(dtype == float16 ? Op::round_f16 : Op::round_bf16, value);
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

Tensor unary(std::string_view name, Op op, const Tensor& x, DType dtype) {
  MapBuilder map(name);
  return map.evaluate(map.apply(op, map.load(x, ir::type_of(dtype))), dtype);
}

Tensor in_float(std::string_view name, Op op, const Tensor& x) {
  return unary(name, op, x, as_float(x.dtype()));
}

Tensor to_whole_number(std::string_view name, Op op, const Tensor& x) {
  if (is_float(x.dtype())) return in_float(name, op, x);
  MapBuilder map(name);
  return map.evaluate(map.load(x, Type::i32), x.dtype());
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

Tensor operator-(const Tensor& x) {
  require(x.dtype() != bool_, "negate: x is bool; use logical_not, or cast it");
  return unary("negate", Op::negate, x, x.dtype());
}

Tensor clamp(const Tensor& x, const TensorOrNumber& low, const TensorOrNumber& high) {
  const TensorOrNumber operand = x;
  const DType dtype = common_dtype("clamp", {&operand, &low, &high});
  MapBuilder map("clamp");
  const Value raised = combine(map, Op::maximum, operand, low, dtype);
  return map.evaluate(map.apply(Op::minimum, raised, map.load(high, ir::type_of(dtype))), dtype);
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
  return map.evaluate(map.apply(Op::select, holds, chosen, otherwise), dtype);
}

Tensor sign(const Tensor& x) {
  const Type type = ir::type_of(x.dtype());
  MapBuilder map("sign");
  const Value value = map.load(x, type);
  const Value positive = map.apply(Op::less, map.zero(type), value);
  const Value negative = map.apply(Op::less, value, map.zero(type));
  const Value result = map.apply(Op::subtract, positive, negative);
  return map.evaluate(type == Type::f32 ? map.apply(Op::convert, result) : result, x.dtype());
}

Tensor relu(const Tensor& x) {
  MapBuilder map("relu");
  return map.evaluate(with_zero(map, Op::maximum, x), x.dtype());
}

Tensor abs(const Tensor& x) { return unary("abs", Op::abs, x, x.dtype()); }
Tensor floor(const Tensor& x) { return to_whole_number("floor", Op::floor, x); }
Tensor ceil(const Tensor& x) { return to_whole_number("ceil", Op::ceil, x); }
Tensor round(const Tensor& x) { return to_whole_number("round", Op::round, x); }

Tensor exp(const Tensor& x) { return in_float("exp", Op::exp, x); }
Tensor log(const Tensor& x) { return in_float("log", Op::log, x); }
Tensor sqrt(const Tensor& x) { return in_float("sqrt", Op::sqrt, x); }
Tensor rsqrt(const Tensor& x) { return in_float("rsqrt", Op::rsqrt, x); }
Tensor sin(const Tensor& x) { return in_float("sin", Op::sin, x); }
Tensor cos(const Tensor& x) { return in_float("cos", Op::cos, x); }
Tensor tanh(const Tensor& x) { return in_float("tanh", Op::tanh, x); }
Tensor erf(const Tensor& x) { return in_float("erf", Op::erf, x); }
Tensor sigmoid(const Tensor& x) { return in_float("sigmoid", Op::sigmoid, x); }

Tensor silu(const Tensor& x) {
  MapBuilder map("silu");
  const Value value = map.load(x, Type::f32);
  const Value gate = map.apply(Op::sigmoid, value);
  return map.evaluate(map.apply(Op::multiply, value, gate), as_float(x.dtype()));
}

Tensor gelu(const Tensor& x, Approximate approximate) {
  return in_float("gelu", approximate == Approximate::tanh ? Op::gelu_tanh : Op::gelu_erf, x);
}

}  // namespace tenslet
