// The elementwise functions of math.hpp. Each is one Map, and so is each gradient.
#include <limits>
#include <numbers>

#include <tenslet/math.hpp>

#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/elementary.hpp"

namespace tenslet {
namespace {

using namespace ops::elementary;
using ir::Op;
using ops::Formula;
using ops::MapBuilder;
using ops::Point;
using ops::Term;
using std::numbers::ln10;
using std::numbers::ln2;

constexpr float infinity = std::numeric_limits<float>::infinity();

/// From here on x^2 + 1 rounds to x^2, which further on would overflow.
constexpr float large = 0x1p13F;

template <Op op>
Term instruction(Point& at) {
  return at.operand(0)(op);
}

/// Exact at the powers of the base, where callers round the result to an integer.
Term logarithm(Term x, float base, double log_of_base) {
  const Term estimate = log(x) * (1 / log_of_base);
  const Term whole = estimate(Op::round);
  return select(equal(pow(x.constant(base), whole), x), whole, estimate);
}

/// An odd function of x, from its value at abs(x). Zeros keep their sign.
Term odd(Term x, Term value) { return select(less(x, 0), -value, select(less(0, x), value, x)); }

/// 1 - x^2, without cancelling near one.
Term one_less_square(Term x) { return (1 - x) * (1 + x); }

/// exp(x) / 2, which is finite a little further than exp(x) is.
Term half_exp(Term x) {
  const Term root = exp(0.5F * x);
  return (0.5F * root) * root;
}

Term hyperbolic_sine(Term x) {
  const Term excess = expm1(abs(x));
  return odd(x,
             select(less(abs(x), 16), 0.5F * (excess + excess / (excess + 1)), half_exp(abs(x))));
}

Term hyperbolic_cosine(Term x) {
  const Term half = half_exp(abs(x));
  return half + 0.25F / half;
}

Tensor real_function_of_two(std::string_view name, const TensorOrNumber& a, const TensorOrNumber& b,
                            Formula forward, Formula of_a, Formula of_b) {
  const DType dtype = ops::as_float(ops::common_dtype(name, {&a, &b}));
  return ops::pointwise(name, dtype, {a, b}, forward, {of_a, of_b});
}

/// The gradient times one coordinate over the squared radius, and zero at the origin.
template <std::size_t coordinate>
Term over_squared_radius(Point& at) {
  const Term unit = maximum(abs(at.operand(0)), abs(at.operand(1)));
  const auto scaled = [&](std::size_t number) { return at.operand(number) / unit; };
  const Term squares = square(scaled(0));
  const Term slope = scaled(coordinate) / (squares + square(scaled(1))) / unit;
  return except_where(equal(unit, 0), at.gradient() * slope);
}

/// How far one operand is above the other. Equal infinities are level.
template <std::size_t number>
Term lead(Point& at) {
  const Term own = at.operand(number);
  const Term other = at.operand(1 - number);
  return except_where(equal(own, other), own - other);
}

template <std::size_t number>
Term share_of_sum(Point& at) {
  const Term share = sigmoid(lead<number>(at));
  return at.gradient() * share;
}

double greatest_finite(DType dtype) {
  if (dtype == float16) return 65504;
  return dtype == bfloat16 ? 0x1.FEp127 : std::numeric_limits<float>::max();
}

Tensor closeness(std::string_view name, const Tensor& a, const Tensor& b,
                 const IsCloseOptions& options) {
  require(options.rtol >= 0 && options.atol >= 0,
          "{}: rtol and atol must not be negative, but are {} and {}", name, options.rtol,
          options.atol);
  MapBuilder map(name);
  const Term actual = load_real(map, a);
  const Term wanted = load_real(map, b);
  const Term error = abs(actual - wanted);
  const Term relative = error.scalar(options.rtol) * abs(wanted);
  const Term is_within =
      both(isfinite(error), at_most(error, error.scalar(options.atol) + relative));
  Term is_close = either(equal(actual, wanted), is_within);
  if (options.equal_nan) is_close = either(is_close, both(isnan(actual), isnan(wanted)));
  return map.evaluate(is_close.value, bool_);
}

}  // namespace

Tensor log1p(const Tensor& x) {
  return real_function("log1p", x, instruction<Op::log1p>,
                       [](Point& at) { return at.gradient() / (1 + at.operand(0)); });
}

Tensor expm1(const Tensor& x) {
  return real_function("expm1", x, instruction<Op::expm1>,
                       [](Point& at) { return at.gradient() * exp(at.operand(0)); });
}

Tensor log2(const Tensor& x) {
  return real_function(
      "log2", x, [](Point& at) { return logarithm(at.operand(0), 2, ln2); },
      [](Point& at) { return at.gradient() * (1 / ln2) / at.operand(0); });
}

Tensor log10(const Tensor& x) {
  return real_function(
      "log10", x, [](Point& at) { return logarithm(at.operand(0), 10, ln10); },
      [](Point& at) { return at.gradient() * (1 / ln10) / at.operand(0); });
}

Tensor exp2(const Tensor& x) {
  return real_function(
      "exp2", x, [](Point& at) { return pow(at.operand(0).constant(2), at.operand(0)); },
      [](Point& at) { return at.gradient() * (at.result() * ln2); });
}

Tensor reciprocal(const Tensor& x) {
  return real_function(
      "reciprocal", x, [](Point& at) { return 1 / at.operand(0); },
      [](Point& at) { return -at.gradient() * at.result() * at.result(); });
}

Tensor tan(const Tensor& x) {
  return real_function(
      "tan", x, [](Point& at) { return at.operand(0)(Op::sin) / at.operand(0)(Op::cos); },
      [](Point& at) { return at.gradient() * (1 + square(at.result())); });
}

Tensor asin(const Tensor& x) {
  return real_function(
      "asin", x,
      [](Point& at) { return at.operand(0)(Op::atan2, sqrt(one_less_square(at.operand(0)))); },
      [](Point& at) { return at.gradient() * rsqrt(one_less_square(at.operand(0))); });
}

Tensor acos(const Tensor& x) {
  return real_function(
      "acos", x,
      [](Point& at) { return sqrt(one_less_square(at.operand(0)))(Op::atan2, at.operand(0)); },
      [](Point& at) { return -at.gradient() * rsqrt(one_less_square(at.operand(0))); });
}

Tensor atan(const Tensor& x) {
  return real_function(
      "atan", x, [](Point& at) { return at.operand(0)(Op::atan2, 1); },
      [](Point& at) { return at.gradient() / (1 + square(at.operand(0))); });
}

Tensor sinh(const Tensor& x) {
  return real_function(
      "sinh", x, [](Point& at) { return hyperbolic_sine(at.operand(0)); },
      [](Point& at) { return at.gradient() * hyperbolic_cosine(at.operand(0)); });
}

Tensor cosh(const Tensor& x) {
  return real_function(
      "cosh", x, [](Point& at) { return hyperbolic_cosine(at.operand(0)); },
      [](Point& at) { return at.gradient() * hyperbolic_sine(at.operand(0)); });
}

Tensor asinh(const Tensor& x) {
  const auto forward = [](Point& at) {
    const Term size = abs(at.operand(0));
    const Term near = log1p(size + square(size) / (1 + sqrt(1 + square(size))));
    return odd(at.operand(0), select(less(size, large), near, log(size) + ln2));
  };
  return real_function("asinh", x, forward, [](Point& at) {
    const Term size = abs(at.operand(0));
    return at.gradient() / select(less(size, large), sqrt(1 + square(size)), size);
  });
}

Tensor acosh(const Tensor& x) {
  const auto forward = [](Point& at) {
    const Term value = at.operand(0);
    const Term near = log1p((value - 1) + sqrt(value - 1) * sqrt(value + 1));
    return select(less(value, large), near, log(value) + ln2);
  };
  return real_function("acosh", x, forward, [](Point& at) {
    const Term value = at.operand(0);
    return at.gradient() * rsqrt(value - 1) * rsqrt(value + 1);
  });
}

Tensor atanh(const Tensor& x) {
  const auto forward = [](Point& at) {
    const Term size = abs(at.operand(0));
    return odd(at.operand(0), 0.5F * log1p(2 * size / (1 - size)));
  };
  return real_function("atanh", x, forward,
                       [](Point& at) { return at.gradient() / one_less_square(at.operand(0)); });
}

Tensor square(const Tensor& x) {
  ops::require_arithmetic("square", x.dtype());
  if (!is_float(x.dtype())) return x * (x.dtype() == bool_ ? x.to(int32) : x);
  return real_function(
      "square", x, [](Point& at) { return square(at.operand(0)); },
      [](Point& at) { return 2 * at.gradient() * at.operand(0); });
}

Tensor isinf(const Tensor& x) {
  MapBuilder map("isinf");
  return map.evaluate(equal(abs(load_real(map, x)), infinity).value, bool_);
}

Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options) {
  ops::require_arithmetic("nan_to_num", x.dtype());
  if (!is_float(x.dtype())) return x.clone();
  const auto forward = [](Point& at) {
    const Term value = at.operand(0);
    const Term limit = select(less(0, value), at.operand(2), at.operand(3));
    return select(isfinite(value), value, select(isnan(value), at.operand(1), limit));
  };
  const auto gradient = [](Point& at) {
    return only_where(isfinite(at.operand(0)), at.gradient());
  };
  const double greatest = greatest_finite(x.dtype());
  return real_function("nan_to_num", x, forward, gradient, options.nan,
                       options.posinf.value_or(greatest), options.neginf.value_or(-greatest));
}

Tensor atan2(const TensorOrNumber& y, const TensorOrNumber& x) {
  return real_function_of_two(
      "atan2", y, x, [](Point& at) { return at.operand(0)(Op::atan2, at.operand(1)); },
      over_squared_radius<1>, [](Point& at) { return -over_squared_radius<0>(at); });
}

Tensor logaddexp(const TensorOrNumber& a, const TensorOrNumber& b) {
  const auto forward = [](Point& at) {
    return maximum(at.operand(0), at.operand(1)) + log1p(exp(-abs(lead<0>(at))));
  };
  return real_function_of_two("logaddexp", a, b, forward, share_of_sum<0>, share_of_sum<1>);
}

Tensor xlogy(const TensorOrNumber& x, const TensorOrNumber& y) {
  const auto forward = [](Point& at) {
    const Term factor = at.operand(0);
    const Term argument = at.operand(1);
    return except_where(both(equal(factor, 0), equal(argument, argument)), factor * log(argument));
  };
  const auto of_x = [](Point& at) {
    const Term argument = at.operand(1);
    const Term is_flat = both(equal(at.operand(0), 0), at_most(argument, 0));
    return except_where(is_flat, at.gradient() * log(argument));
  };
  return real_function_of_two("xlogy", x, y, forward, of_x, [](Point& at) {
    return at.gradient() * at.operand(0) / at.operand(1);
  });
}

Tensor lerp(const Tensor& start, const Tensor& end, const TensorOrNumber& weight) {
  const TensorOrNumber first = start;
  const TensorOrNumber last = end;
  const DType dtype = ops::as_float(ops::common_dtype("lerp", {&first, &last, &weight}));
  const auto forward = [](Point& at) {
    const Term way = at.operand(1) - at.operand(0);
    const Term share = at.operand(2);
    return select(less(abs(share), 0.5F), at.operand(0) + share * way,
                  at.operand(1) - (1 - share) * way);
  };
  return ops::pointwise(
      "lerp", dtype, {first, last, weight}, forward,
      {[](Point& at) { return at.gradient() * (1 - at.operand(2)); },
       [](Point& at) { return at.gradient() * at.operand(2); },
       [](Point& at) { return at.gradient() * (at.operand(1) - at.operand(0)); }});
}

Tensor isclose(const Tensor& a, const Tensor& b, const IsCloseOptions& options) {
  return closeness("isclose", a, b, options);
}

bool allclose(const Tensor& a, const Tensor& b, const IsCloseOptions& options) {
  ops::require_eager("allclose", "all(isclose(a, b))");
  return all(closeness("allclose", a, b, options)).item<bool>();
}

}  // namespace tenslet
