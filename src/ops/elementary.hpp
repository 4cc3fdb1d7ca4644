// The elementary functions of a Term, so that a formula reads as it would on paper. They have a
// namespace of their own, or they would hide those of tensors from the rest of `ops`.
#pragma once

#include <limits>
#include <string_view>

#include "ops/formula.hpp"
#include "ops/promotion.hpp"

namespace tenslet::ops::elementary {

/// An element of any dtype, or a number, as an f32.
inline Term load_real(MapBuilder& map, const TensorOrNumber& operand) {
  return load(map, operand, ir::Type::f32);
}

inline Term abs(Term x) { return x(ir::Op::abs); }
inline Term exp(Term x) { return x(ir::Op::exp); }
inline Term expm1(Term x) { return x(ir::Op::expm1); }
inline Term log(Term x) { return x(ir::Op::log); }
inline Term log1p(Term x) { return x(ir::Op::log1p); }
inline Term sqrt(Term x) { return x(ir::Op::sqrt); }
inline Term rsqrt(Term x) { return x(ir::Op::rsqrt); }
inline Term sigmoid(Term x) { return x(ir::Op::sigmoid); }
inline Term square(Term x) { return x * x; }
inline Term pow(Term x, Term exponent) { return x(ir::Op::power, exponent); }
inline Term maximum(Term a, Term b) { return a(ir::Op::maximum, b); }
inline Term minimum(Term a, Term b) { return a(ir::Op::minimum, b); }

inline Term clamp(Term x, float low, float high) {
  return x(ir::Op::maximum, low)(ir::Op::minimum, high);
}

/// -1, 0 or 1, and 0 for NaN.
inline Term sign(Term x) { return (less(0, x) - less(x, 0)).to(ir::Type::f32); }

inline Term isnan(Term x) { return not_equal(x, x); }
inline Term isfinite(Term x) { return less(abs(x), std::numeric_limits<float>::infinity()); }

/// log(1 + exp(x)), which neither overflows nor cancels.
inline Term softplus(Term x) { return x(ir::Op::maximum, 0) + log1p(exp(-abs(x))); }
/// log(sigmoid(x)). Beside `softplus` of the same term, it shares the logarithm.
inline Term logsigmoid(Term x) { return x(ir::Op::minimum, 0) - log1p(exp(-abs(x))); }

/// A function of x and then of numbers, with x's float dtype or else float32.
template <class... Numbers>
Tensor real_function(std::string_view name, const Tensor& x, Formula forward, Formula gradient,
                     Numbers... numbers) {
  return pointwise(name, as_float(x.dtype()), {x, numbers...}, forward, {gradient});
}

}  // namespace tenslet::ops::elementary
