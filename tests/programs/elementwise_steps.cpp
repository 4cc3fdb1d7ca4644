// Steps that work element by element, in place or not. Where a function has no derivative, its
// gradient is PyTorch's. A comparison that rounding could decide has an error of 1, so a gradient
// that depends on one may take either side, in that element alone.
#include <numbers>

#include "programs/builder.hpp"

namespace tenslet::programs {
namespace {

using Slope = Array (*)(const Array& x, const Array& y);

struct Function {
  cases::Program operation;
  /// Null for a function that is flat.
  Slope slope;
};

/// A GELU's slope crosses zero, so its error is absolute. It may be the cheap form's.
Array gelu_slope(const Array& slope) { return widened(slope, 0, 0x1p-13); }

Array exact_gelu_slope(const Array& x, const Array& /*y*/) {
  constexpr double root_half = std::numbers::sqrt2 / 2;
  const Array bell = exp(x * x * -0.5) * (root_half * std::numbers::inv_sqrtpi);
  return gelu_slope((erf(x * root_half) + 1) * 0.5 + x * bell);
}

Array tanh_gelu_slope(const Array& x, const Array& /*y*/) {
  constexpr double gain = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Array gate = sigmoid((x + x * x * x * 0.044715) * gain);
  return gelu_slope(gate + x * gate * (1 - gate) * gain * (1 + x * x * (3 * 0.044715)));
}

Array silu_slope(const Array& x, const Array& /*y*/) {
  const Array gate = sigmoid(x);
  return gate * (1 + x * (1 - gate));
}

Array erf_slope(const Array& x, const Array& /*y*/) {
  return widened(exp(-x * x) * (2 * std::numbers::inv_sqrtpi), 0x1p-23);
}

const std::vector<Function>& functions_of_anything() {
  static const std::vector<Function> functions{
      {{"abs", [](auto& x) { return abs(x[0]); }}, [](auto& x, auto&) { return sign(x); }},
      {{"sign", [](auto& x) { return sign(x[0]); }}, nullptr},
      {{"floor", [](auto& x) { return floor(x[0]); }}, nullptr},
      {{"ceil", [](auto& x) { return ceil(x[0]); }}, nullptr},
      {{"round", [](auto& x) { return round(x[0]); }}, nullptr},
      {{"relu", [](auto& x) { return relu(x[0]); }},
       [](auto& x, auto&) { return (x > 0).to(float32); }},
      {{"exp", [](auto& x) { return exp(x[0]); }}, [](auto&, auto& y) { return y; }},
      {{"sin", [](auto& x) { return sin(x[0]); }}, [](auto& x, auto&) { return cos(x); }},
      {{"cos", [](auto& x) { return cos(x[0]); }}, [](auto& x, auto&) { return -sin(x); }},
      {{"tanh", [](auto& x) { return tanh(x[0]); }}, [](auto&, auto& y) { return 1 - y * y; }},
      {{"erf", [](auto& x) { return erf(x[0]); }}, erf_slope},
      {{"sigmoid", [](auto& x) { return sigmoid(x[0]); }},
       [](auto&, auto& y) { return y * (1 - y); }},
      {{"silu", [](auto& x) { return silu(x[0]); }}, silu_slope},
      {{"gelu", [](auto& x) { return gelu(x[0]); }}, exact_gelu_slope},
      {{"gelu tanh", [](auto& x) { return gelu(x[0], Approximate::tanh); }}, tanh_gelu_slope}};
  return functions;
}

const std::vector<Function>& functions_of_positives() {
  static const std::vector<Function> functions{
      {{"log", [](auto& x) { return log(x[0]); }}, [](auto& x, auto&) { return 1 / x; }},
      {{"sqrt", [](auto& x) { return sqrt(x[0]); }}, [](auto&, auto& y) { return 0.5 / y; }},
      {{"rsqrt", [](auto& x) { return rsqrt(x[0]); }},
       [](auto&, auto& y) { return y * y * y * -0.5; }},
      {{"pow 1.5", [](auto& x) { return pow(x[0], 1.5); }},
       [](auto& x, auto&) { return pow(x, 0.5) * 1.5; }}};
  return functions;
}

Value applied(Builder& builder, const Value& x, const Function& function) {
  const Slope slope = function.slope;
  if (slope == nullptr) return builder.compute({x}, function.operation);
  // The library may multiply the factors in another order.
  return builder.compute({x}, function.operation, [=](auto& in, auto& y, auto& g) {
    return Arrays{widened(g * slope(in[0], y), 4 * reference::roundoff(float32))};
  });
}

Arrays of_sum(const Arrays& /*x*/, const Array& /*y*/, const Array& g) { return {g, g}; }

Arrays of_difference(const Arrays& /*x*/, const Array& /*y*/, const Array& g) { return {g, -g}; }

Arrays of_product(const Arrays& x, const Array& /*y*/, const Array& g) {
  return {g * x[1], g * x[0]};
}

Arrays of_quotient(const Arrays& x, const Array& /*y*/, const Array& g) {
  return {g / x[1], -(g / x[1]) * (x[0] / x[1])};
}

Arrays of_power(const Arrays& x, const Array& /*y*/, const Array& g) {
  return {g * (x[1] * pow(x[0], x[1] - 1)), g * pow(x[0], x[1]) * log(x[0])};
}

/// Operands that tie get half each.
Arrays of_maximum(const Arrays& x, const Array& /*y*/, const Array& g) {
  const auto share = [](const Array& a, const Array& b) { return (a > b) * 0.5 + (a >= b) * 0.5; };
  return {g * share(x[0], x[1]), g * share(x[1], x[0])};
}

Arrays of_minimum(const Arrays& x, const Array& y, const Array& g) {
  return of_maximum({x[1], x[0]}, y, g);
}

/// A partner of any arithmetic dtype but bool.
Value second_operand(Builder& builder, const Value& x, bool may_grow = true) {
  return builder.one_in(8) ? builder.shaped(x.shape, int32) : builder.partner(x.shape, may_grow);
}

Value condition(Builder& builder, const Value& x) {
  if (builder.one_in(5)) return builder.shaped(builder.partner_shape(x.shape, true), bool_);
  const Value other = builder.partner(x.shape);
  switch (builder.below(4)) {
    case 0:
      return builder.compute({x, other}, {"less", [](auto& in) { return in[0] < in[1]; }});
    case 1:
      return builder.compute({x, other}, {"at least", [](auto& in) { return in[0] >= in[1]; }});
    case 2:
      return builder.compute({x, other}, {"equal", [](const Tensors& in) { return in[0] == in[1]; },
                                          [](const Arrays& in) { return equal(in[0], in[1]); }});
    default:
      return builder.compute({x, other}, {"x > 0.25 and not y <= 0", [](auto& in) {
                                            return logical_and(in[0] > 0.25,
                                                               logical_not(in[1] <= 0));
                                          }});
  }
}

/// `run` updates its first operand, and `expect` gives the new values.
template <class Run, class Expect>
cases::Program update(const char* label, Run run, Expect expect) {
  return {label, [=](const Tensors& x) { return run(x[0], x[1]); },
          [=](const Arrays& x) { return unrounded(expect(x[0], x[1]), x[0].dtype()); }};
}

}  // namespace

Value positive(Builder& builder, const Value& x) {
  const Value size = applied(builder, x, functions_of_anything().front());
  const auto expect = [](const Arrays& in) -> Array { return away_from_zero(in[0] + 0.5); };
  return builder.compute(
      {size}, {"add 0.5", [](const Tensors& in) { return in[0] + 0.5; }, expect},
      [](auto&, auto&, auto& g) { return Arrays{g}; }, Saves::nothing);
}

Value scaled(Builder& builder, const Value& x, double factor) {
  return builder.compute(
      {x}, {fmt::format("multiply by {}", factor), [=](auto& in) { return in[0] * factor; }},
      [=](auto&, auto&, auto& g) { return Arrays{g * factor}; }, Saves::nothing);
}

void add_function(Builder& builder) {
  const bool needs_positive = builder.one_in(5);
  const auto& functions = needs_positive ? functions_of_positives() : functions_of_anything();
  const Function& function = functions[builder.below(std::ssize(functions))];
  const Value x = builder.any();
  applied(builder, needs_positive ? positive(builder, x) : x, function);
}

void add_arithmetic(Builder& builder) {
  const Value x = builder.any();
  Values both{x, second_operand(builder, x)};
  if (builder.one_in(2)) std::swap(both[0], both[1]);
  const std::int64_t kind = builder.below(10);
  if (kind < 3) {
    builder.compute(both, {"add", [](auto& in) { return in[0] + in[1]; }}, of_sum, Saves::nothing);
  } else if (kind == 3) {
    builder.compute(both, {"subtract", [](auto& in) { return in[0] - in[1]; }}, of_difference,
                    Saves::nothing);
  } else if (kind < 6) {
    builder.compute(both, {"multiply", [](auto& in) { return in[0] * in[1]; }}, of_product);
  } else if (kind == 6) {
    both[1] = positive(builder, both[1]);
    builder.compute(both, {"divide", [](auto& in) { return in[0] / in[1]; }}, of_quotient);
  } else if (kind == 7) {
    both[0] = positive(builder, both[0]);
    builder.compute(both, {"pow", [](auto& in) { return pow(in[0], in[1]); }}, of_power);
  } else if (kind == 8) {
    builder.compute(both, {"maximum", [](auto& in) { return maximum(in[0], in[1]); }}, of_maximum);
  } else {
    builder.compute(both, {"minimum", [](auto& in) { return minimum(in[0], in[1]); }}, of_minimum);
  }
}

void add_choice(Builder& builder) {
  const Value x = builder.any();
  if (builder.one_in(4)) {
    builder.compute(
        {x}, {"clamp to [-0.75, 1]", [](auto& in) { return clamp(in[0], -0.75, 1); }},
        [](auto& in, auto&, auto& g) { return Arrays{g * (in[0] >= -0.75) * (in[0] <= 1)}; });
    return;
  }
  const Value holds = condition(builder, x);
  if (builder.one_in(4)) return;
  const Value other = second_operand(builder, x, false);
  builder.compute({x, other, holds}, {"where", [](auto& in) { return where(in[2], in[0], in[1]); }},
                  [](auto& in, auto&, auto& g) {
                    return Arrays{g * in[2], g * (1 - in[2])};
                  });
}

void add_update(Builder& builder) {
  const Value target = builder.destination();
  const std::int64_t kind = is_float(target.dtype) ? builder.below(7) : builder.below(3);
  Value source = is_float(target.dtype) || kind == 0 ? second_operand(builder, target, false)
                                                     : builder.shaped(target.shape, target.dtype);
  if (builder.one_in(8)) source = target;
  if (kind == 6) source = positive(builder, source);
  const Values both{target, builder.source_for(target, source)};

  if (kind == 0 || kind == 3) {
    const auto expect = [](const Arrays& x) {
      return x[0].clone().copy_(reference::is_half(x[0].dtype()) && is_float(x[1].dtype())
                                    ? unrounded(x[1], x[0].dtype())
                                    : x[1]);
    };
    builder.write(
        both, {"copy_", [](const Tensors& x) { return x[0].copy_(x[1]); }, expect},
        [](auto& x, auto&, auto& g) {
          return Arrays{Array(x[0].shape(), float32), g};
        },
        Saves::nothing);
  } else if (kind == 1 || kind == 4) {
    builder.write(both,
                  update(
                      "+=", [](auto& a, auto& b) { return a += b; }, std::plus<>()),
                  of_sum, Saves::nothing);
  } else if (kind == 2) {
    builder.write(both,
                  update(
                      "*=", [](auto& a, auto& b) { return a *= b; }, std::multiplies<>()),
                  of_product, Saves::values);
  } else if (kind == 5) {
    builder.write(both,
                  update(
                      "-=", [](auto& a, auto& b) { return a -= b; }, std::minus<>()),
                  of_difference, Saves::nothing);
  } else {
    builder.write(both,
                  update(
                      "/=", [](auto& a, auto& b) { return a /= b; }, std::divides<>()),
                  of_quotient, Saves::values);
  }
}

}  // namespace tenslet::programs
