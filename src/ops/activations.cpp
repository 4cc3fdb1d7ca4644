// Activations. Each is one Map, and so is each gradient. Their parameters are launch arguments.
#include <cmath>
#include <cstdint>

#include <tenslet/activations.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/elementary.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using namespace ops::elementary;
using ir::Op;
using ops::MapBuilder;
using ops::Point;
using ops::Term;

/// From here on tanh(softplus(x)) is one.
constexpr float mish_saturation = 20;

/// n, where tanh(softplus(x)) = n / (n + 2). That takes one exponential and no logarithm.
Term mish_numerator(Term x) {
  const Term power = exp(x(Op::minimum, mish_saturation));
  return power * (power + 2);
}

Term hard_gate(Term x) { return clamp(x + 3, 0, 6) / 6; }

/// `slope` * x where x is positive, and `floor` * (exp(`rate` * x) - 1) elsewhere.
Tensor exponential_linear(std::string_view name, const Tensor& x, double slope, double floor,
                          double rate) {
  const auto forward = [](Point& at) {
    const Term value = at.operand(0);
    return select(less(0, value), at.operand(1) * value,
                  at.operand(2) * expm1(at.operand(3) * value));
  };
  const auto gradient = [](Point& at) {
    const Term value = at.operand(0);
    const Term curved = at.operand(2) * at.operand(3) * exp(at.operand(3) * value);
    return at.gradient() * select(at_most(value, 0), curved, at.operand(1));
  };
  return real_function(name, x, forward, gradient, slope, floor, rate);
}

Tensor leaky(std::string_view name, const Tensor& x, const TensorOrNumber& slope) {
  const auto forward = [](Point& at) {
    const Term value = at.operand(0);
    return select(less(0, value), value, value * at.operand(1));
  };
  const auto of_x = [](Point& at) {
    return select(less(0, at.operand(0)), at.gradient(), at.gradient() * at.operand(1));
  };
  const auto of_slope = [](Point& at) {
    return except_where(less(0, at.operand(0)), at.gradient() * at.operand(0));
  };
  return ops::pointwise(name, ops::as_float(x.dtype()), {x, slope}, forward, {of_x, of_slope});
}

/// A parameter for integer elements, which is truncated as in PyTorch.
std::int64_t whole(std::string_view name, const Tensor& x, double number) {
  require(std::abs(number) < 0x1p63, "{}: x holds integers, but {} is beyond them", name, number);
  require(x.dtype() != int64 || std::abs(number) < 0x1p53,
          "{}: {} may have been rounded, since a parameter for int64 is exact only below 2^53 in "
          "magnitude; use clamp or where",
          name, number);
  return static_cast<std::int64_t>(number);
}

Tensor limited(std::string_view name, const Tensor& x, double low, double high) {
  require(low <= high, "{}: min_val must not be above max_val, but they are {} and {}", name, low,
          high);
  ops::require_arithmetic(name, x.dtype());
  if (!is_float(x.dtype())) return clamp(x, whole(name, x, low), whole(name, x, high));
  const auto forward = [](Point& at) {
    return minimum(maximum(at.operand(0), at.operand(1)), at.operand(2));
  };
  const auto gradient = [](Point& at) {
    const Term value = at.operand(0);
    const Term is_low = at_most(value, at.operand(1));
    return except_where(either(is_low, at_most(at.operand(2), value)), at.gradient());
  };
  return real_function(name, x, forward, gradient, low, high);
}

/// For the shrinks, whose second operand is lambda.
Term is_shrunk_away(Point& at) {
  const Term size = abs(at.operand(0));
  return at_most(size, at.operand(1));
}

Term shrink_gradient(Point& at) { return except_where(is_shrunk_away(at), at.gradient()); }

/// The first or the second half along an axis.
Tensor half_of(const Tensor& x, int axis, int which) {
  const std::int64_t size = x.size(axis) / 2;
  return x.slice(axis, which * size, (which + 1) * size);
}

void glu_gradient(autograd::Backward& backward, int axis) {
  const Tensor& x = backward.saved(0);
  const Tensor destination = backward.destination(0);
  for (const int which : {0, 1}) {
    MapBuilder map("glu gradient");
    const Term gate = load(map, half_of(x, axis, 1));
    Term value = load(map, backward.gradient()) * sigmoid(gate);
    if (which == 1) value = value * sigmoid(-gate) * load(map, half_of(x, axis, 0));
    map.store(value.value, half_of(destination, axis, which));
  }
}

}  // namespace

Tensor softplus(const Tensor& x, double beta, double threshold) {
  const auto forward = [](Point& at) {
    const Term scaled = at.operand(0) * at.operand(1);
    return select(less(at.operand(2), scaled), at.operand(0), softplus(scaled) / at.operand(1));
  };
  const auto gradient = [](Point& at) {
    const Term scaled = at.operand(0) * at.operand(1);
    return at.gradient() * select(less(at.operand(2), scaled), 1, sigmoid(scaled));
  };
  return real_function("softplus", x, forward, gradient, beta, threshold);
}

Tensor logsigmoid(const Tensor& x) {
  return real_function(
      "logsigmoid", x, [](Point& at) { return logsigmoid(at.operand(0)); },
      [](Point& at) { return at.gradient() * sigmoid(-at.operand(0)); });
}

Tensor mish(const Tensor& x) {
  const auto forward = [](Point& at) {
    const Term numerator = mish_numerator(at.operand(0));
    return at.operand(0) * (numerator / (numerator + 2));
  };
  return real_function("mish", x, forward, [](Point& at) {
    const Term value = at.operand(0)(Op::minimum, mish_saturation);
    const Term numerator = mish_numerator(at.operand(0));
    const Term gate = numerator / (numerator + 2);
    const Term gate_slope = sigmoid(value) * (1 + gate) * (2 / (numerator + 2));
    return at.gradient() * (gate + value * gate_slope);
  });
}

Tensor softsign(const Tensor& x) {
  return real_function(
      "softsign", x, [](Point& at) { return at.operand(0) / (1 + abs(at.operand(0))); },
      [](Point& at) { return at.gradient() / square(1 + abs(at.operand(0))); });
}

Tensor tanhshrink(const Tensor& x) {
  const auto forward = [](Point& at) {
    const Term value = at.operand(0);
    const Term z = square(value);
    // The difference cancels near zero. This is x less the [5/4] Pade approximant of tanh.
    const Term near = value * z * (315 + 14 * z) / (945 + z * (420 + 15 * z));
    return select(less(z, 1), near, value - value(Op::tanh));
  };
  return real_function("tanhshrink", x, forward,
                       [](Point& at) { return at.gradient() * square(at.operand(0)(Op::tanh)); });
}

Tensor elu(const Tensor& x, double alpha) { return exponential_linear("elu", x, 1, alpha, 1); }

Tensor selu(const Tensor& x) {
  constexpr double scale = 1.0507009873554805;
  constexpr double alpha = 1.6732632423543772;
  return exponential_linear("selu", x, scale, scale * alpha, 1);
}

Tensor celu(const Tensor& x, double alpha) {
  require(alpha != 0, "celu: alpha divides x, so it must not be 0");
  return exponential_linear("celu", x, 1, alpha, 1 / alpha);
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return leaky("leaky_relu", x, negative_slope);
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  ops::require_float("prelu", "weight", weight.dtype());
  const std::int64_t channels = x.rank() > 1 ? x.size(1) : 1;
  require(weight.rank() <= 1 && (weight.numel() == 1 || weight.numel() == channels),
          "prelu: x {} needs a weight [1] or [{}], but got {}", x.shape(), channels,
          weight.shape());
  Shape shape = Shape::filled(x.rank(), 1);
  if (x.rank() > 1) shape[1] = weight.numel();
  return leaky("prelu", x, weight.reshape(shape));
}

Tensor hardtanh(const Tensor& x, double min_val, double max_val) {
  return limited("hardtanh", x, min_val, max_val);
}

Tensor relu6(const Tensor& x) { return limited("relu6", x, 0, 6); }

Tensor hardsigmoid(const Tensor& x) {
  return real_function(
      "hardsigmoid", x, [](Point& at) { return hard_gate(at.operand(0)); },
      [](Point& at) { return only_where(less(abs(at.operand(0)), 3), at.gradient() / 6); });
}

Tensor hardswish(const Tensor& x) {
  const auto forward = [](Point& at) { return at.operand(0) * hard_gate(at.operand(0)); };
  return real_function("hardswish", x, forward, [](Point& at) {
    const Term value = at.operand(0);
    const Term slope = select(less(value, 3), value / 3 + 0.5F, 1);
    return except_where(at_most(value, -3), at.gradient() * slope);
  });
}

Tensor threshold(const Tensor& x, double threshold, double value) {
  constexpr std::string_view name = "threshold";
  ops::require_arithmetic(name, x.dtype());
  if (!is_float(x.dtype())) return where(x <= whole(name, x, threshold), whole(name, x, value), x);
  const auto forward = [](Point& at) {
    return select(at_most(at.operand(0), at.operand(1)), at.operand(2), at.operand(0));
  };
  const auto gradient = [](Point& at) {
    return except_where(at_most(at.operand(0), at.operand(1)), at.gradient());
  };
  return real_function(name, x, forward, gradient, threshold, value);
}

Tensor hardshrink(const Tensor& x, double lambd) {
  const auto forward = [](Point& at) { return except_where(is_shrunk_away(at), at.operand(0)); };
  return real_function("hardshrink", x, forward, shrink_gradient, lambd);
}

Tensor softshrink(const Tensor& x, double lambd) {
  require(lambd >= 0, "softshrink: lambd must not be negative, but is {}", lambd);
  const auto forward = [](Point& at) {
    const Term value = at.operand(0);
    return except_where(is_shrunk_away(at), value - sign(value) * at.operand(1));
  };
  return real_function("softshrink", x, forward, shrink_gradient, lambd);
}

Tensor glu(const Tensor& x, int axis) {
  ops::require_float("glu", "x", x.dtype());
  axis = checked_axis("glu", axis, x.rank());
  require(x.size(axis) % 2 == 0, "glu: axis {} is halved, so it must be even, but x is {}", axis,
          x.shape());
  MapBuilder map("glu");
  const Term value = load(map, half_of(x, axis, 0));
  Tensor result = map.evaluate((value * sigmoid(load(map, half_of(x, axis, 1)))).value, x.dtype());
  if (autograd::needs(x)) {
    autograd::record("glu", result, {x}, {x},
                     [axis](autograd::Backward& backward) { glu_gradient(backward, axis); });
  }
  return result;
}

Tensor softmin(const Tensor& x, int axis) {
  ops::require_float("softmin", "x", x.dtype());
  return softmax(-x, axis);
}

}  // namespace tenslet
