// What every back end must agree on about FP8.
#pragma once

#include "ir/expr.hpp"

namespace tenslet::ir {

/// The greatest finite value of an FP8 dtype, to which anything larger is rounded.
constexpr float fp8_limit(DType dtype) { return dtype == float8_e4m3 ? 448 : 57344; }

/// The least scale that quantizing gives. It and its reciprocal are both normal floats.
inline constexpr float least_scale = 0x1p-126F;

/// The first step of quantizing: from the largest magnitude, where NaN wins, to the scale.
inline Expr scale_from_peak(DType dtype) {
  Expr expr;
  const Value peak = expr.input(0, Type::f32);
  const Value scale = expr.apply(Op::divide, peak, expr.constant(fp8_limit(dtype)));
  expr.results = {expr.apply(Op::maximum, scale, expr.constant(least_scale))};
  return expr;
}

/// The second: from x and its scale to what is stored. A kernel takes the reciprocal once for all
/// the elements that share it.
inline Expr divide_by_scale() {
  Expr expr;
  const Value x = expr.input(0, Type::f32);
  const Value scale = expr.input(1, Type::f32);
  const Value reciprocal = expr.apply(Op::divide, expr.constant(1.0F), scale);
  expr.results = {expr.apply(Op::multiply, x, reciprocal)};
  return expr;
}

}  // namespace tenslet::ir
