// Functions of one element, and their gradients. Where there is no derivative, it is PyTorch's.
#include <numbers>
#include <utility>

#include <tenslet/math.hpp>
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
using ops::as_float;
using ops::Formula;
using ops::MapBuilder;
using ops::Point;
using ops::Term;
using ops::with_gradient;

Tensor unary(std::string_view name, Op op, const Tensor& x, DType dtype, Formula gradient) {
  MapBuilder map(name);
  Tensor result = map.evaluate(map.apply(op, map.load(x, ir::type_of(dtype))), dtype);
  return with_gradient(name, std::move(result), x, gradient);
}

Tensor in_float(std::string_view name, Op op, const Tensor& x, Formula gradient) {
  return unary(name, op, x, as_float(x.dtype()), gradient);
}

/// Of a function whose derivative is one instruction.
template <Op slope>
Term times(Point& at) {
  return at.gradient() * at.operand(0)(slope);
}

Tensor to_whole_number(std::string_view name, Op op, const Tensor& x) {
  if (is_float(x.dtype())) return in_float(name, op, x, nullptr);
  MapBuilder map(name);
  return map.evaluate(map.load(x, ir::type_of(x.dtype())), x.dtype());
}

}  // namespace

Tensor operator-(const Tensor& x) {
  require(x.dtype() != bool_, "negate: x is bool; use logical_not, or cast it");
  return unary("negate", Op::negate, x, x.dtype(), [](Point& at) { return -at.gradient(); });
}

Tensor sign(const Tensor& x) {
  const Type type = ir::type_of(x.dtype());
  MapBuilder map("sign");
  const Value value = map.load(x, type);
  const Value positive = map.apply(Op::less, map.zero(type), value);
  const Value negative = map.apply(Op::less, value, map.zero(type));
  const Value result = map.apply(Op::subtract, positive, negative);
  const Value typed = map.body().convert(result, type);
  return with_gradient("sign", map.evaluate(typed, x.dtype()), x, nullptr);
}

Tensor relu(const Tensor& x) {
  MapBuilder map("relu");
  const Type type = ir::type_of(x.dtype());
  const Value value = map.load(x, type);
  Tensor result = map.evaluate(map.apply(Op::maximum, value, map.zero(type)), x.dtype());
  return with_gradient("relu", std::move(result), x, [](Point& at) {
    const Term y = at.result();
    return except_where(at_most(y, y.constant(0)), at.gradient());
  });
}

Tensor abs(const Tensor& x) {
  return unary("abs", Op::abs, x, x.dtype(), [](Point& at) {
    const Term value = at.operand(0);
    const Term zero = value.constant(0);
    return at.gradient() * (less(zero, value) - less(value, zero))(Op::convert);
  });
}

Tensor floor(const Tensor& x) { return to_whole_number("floor", Op::floor, x); }
Tensor ceil(const Tensor& x) { return to_whole_number("ceil", Op::ceil, x); }
Tensor trunc(const Tensor& x) { return to_whole_number("trunc", Op::trunc, x); }
Tensor round(const Tensor& x) { return to_whole_number("round", Op::round, x); }

Tensor exp(const Tensor& x) {
  return in_float("exp", Op::exp, x, [](Point& at) { return at.gradient() * at.result(); });
}

Tensor log(const Tensor& x) {
  return in_float("log", Op::log, x, [](Point& at) { return at.gradient() / at.operand(0); });
}

Tensor sqrt(const Tensor& x) {
  return in_float("sqrt", Op::sqrt, x, [](Point& at) { return at.gradient() / (2 * at.result()); });
}

Tensor rsqrt(const Tensor& x) {
  return in_float("rsqrt", Op::rsqrt, x, [](Point& at) {
    const Term y = at.result();
    return -0.5F * at.gradient() * y * y * y;
  });
}

Tensor sin(const Tensor& x) { return in_float("sin", Op::sin, x, times<Op::cos>); }

Tensor cos(const Tensor& x) {
  return in_float("cos", Op::cos, x, [](Point& at) { return -times<Op::sin>(at); });
}

Tensor tanh(const Tensor& x) {
  return in_float("tanh", Op::tanh, x, [](Point& at) {
    const Term y = at.result();
    return at.gradient() * (1 - y * y);
  });
}

Tensor erf(const Tensor& x) {
  return in_float("erf", Op::erf, x, [](Point& at) {
    const Term value = at.operand(0);
    return 2 * std::numbers::inv_sqrtpi_v<float> * at.gradient() * (-value * value)(Op::exp);
  });
}

Tensor sigmoid(const Tensor& x) {
  return in_float("sigmoid", Op::sigmoid, x, [](Point& at) {
    const Term y = at.result();
    return at.gradient() * y * (1 - y);
  });
}

Tensor silu(const Tensor& x) {
  MapBuilder map("silu");
  const Term value{&map, map.load(x, Type::f32)};
  Tensor result = map.evaluate((value * value(Op::sigmoid)).value, as_float(x.dtype()));
  return with_gradient("silu", std::move(result), x, [](Point& at) {
    const Term input = at.operand(0);
    const Term gate = input(Op::sigmoid);
    return at.gradient() * gate * (1 + input * (1 - gate));
  });
}

Tensor gelu(const Tensor& x, Approximate approximate) {
  return approximate == Approximate::tanh
             ? in_float("gelu", Op::gelu_tanh, x, times<Op::gelu_tanh_slope>)
             : in_float("gelu", Op::gelu_erf, x, times<Op::gelu_erf_slope>);
}

}  // namespace tenslet
