// Elementary functions to a few units in the last place. The built-in ones promise far less: `log`
// and `tanh` only an absolute error, and `pow` nothing for a negative base. Each polynomial is a
// minimax fit, and its comment gives the error before rounding.
#include "arithmetic.wgsl"

/// exp(r) for |r| <= 0.35, to 5e-9.
fn exp_near_zero(r: f32) -> f32 {
  var sum = fma(0.0013813161, r, 0.00836941);
  sum = fma(sum, r, 0.041668456);
  sum = fma(sum, r, 0.16666515);
  sum = fma(sum, r, 0.49999994);
  return 1 + opaque(fma(sum, r * r, r));
}

/// x * 2^n for |n| <= 250.
fn scaled(x: f32, n: i32) -> f32 {
  let half = n >> 1;
  return opaque(x * bitcast<f32>((half + 127) << 23)) * bitcast<f32>((n - half + 127) << 23);
}

fn exponential(x: f32) -> f32 {
  let bounded = clamp(x, -110.0, 90.0);
  let n = round(bounded * log2_e);
  // The first part of ln 2 is so short that its product is exact.
  let r = fma(n, 0.00021219444, opaque(fma(n, -0.693359375, bounded)));
  return select(scaled(exp_near_zero(r), i32(n)), x, is_nan(x));
}

/// A positive, finite number as mantissa * 2^exponent, with the mantissa within a factor of
/// sqrt(2) of one.
struct Factors {
  mantissa: f32,
  exponent: f32,
}

fn factors_of(x: f32) -> Factors {
  let magnitude = magnitude_bits(x);
  let lift = max(countLeadingZeros(magnitude), 8u) - 8;
  let normal = magnitude << lift;
  let exponent = bitcast<i32>(normal - 0x3f3504f3u) >> 23;
  return Factors(bitcast<f32>(normal - bitcast<u32>(exponent << 23)), f32(exponent - i32(lift)));
}

/// atanh(s) / s - 1 for |s| <= 0.172, to 5e-10.
fn atanh_excess(s: f32) -> f32 {
  let z = s * s;
  return z * fma(fma(fma(0.11792587, z, 0.1426858), z, 0.20000169), z, 0.3333333);
}

fn logarithm(x: f32) -> f32 {
  let factors = factors_of(x);
  let f = opaque(factors.mantissa - 1);
  // ln(1 + f) = 2 atanh(s), and 2s = f - sf, which keeps the quotient's error out of the lead term.
  let s = f / (f + 2);
  let of_mantissa = opaque(f - opaque(s * (f - 2 * atanh_excess(s))));
  var result = fma(factors.exponent, 0.6931472, of_mantissa);
  result = select(result, x, !is_finite(x));
  result = select(result, not_a_number(), is_negative(x));
  return select(result, minus_infinity(), magnitude_bits(x) == 0);
}

/// Near zero, where exp(x) - 1 would cancel, it is the Taylor series.
fn exponential_minus_one(x: f32) -> f32 {
  var sum = 1.0 / 362880;
#for factorial in "40320 5040 720 120 24 6 2 1"
  sum = fma(sum, x, 1.0 / ${factorial});
#end
  let near = with_sign_of(sum * x, x);
  return select(exponential(x) - 1, near, magnitude_bits(x) < bitcast<u32>(0.7f));
}

/// The logarithm of the rounded 1 + x, plus its slope times what that rounding took.
fn logarithm_of_one_plus(x: f32) -> f32 {
  let sum = opaque(1 + x);
  let is_inexact = (rank_of(sum) > 0) & (rank_of(sum) < rank_of(0x1p25f));
  let correction = select(0.0, opaque(x - opaque(sum - 1)) / sum, is_inexact);
  return select(logarithm(sum) + correction, x, bitcast<u32>(sum) == bitcast<u32>(1.0f));
}

fn arctangent(y: f32, x: f32) -> f32 {
  let low = min(magnitude_bits(x), magnitude_bits(y));
  let high = max(magnitude_bits(x), magnitude_bits(y));
  // Two zeros lie on an axis, and two infinities on a diagonal.
  let t = select(select(divide(from_bits(low), from_bits(high)), 1.0, low == high), 0.0, low == 0);
  // atan(t) / t - 1, to 2e-8.
  let z = t * t;
  var sum = fma(0.002920681, z, -0.016367886);
  sum = fma(sum, z, 0.0432118);
  sum = fma(sum, z, -0.075522095);
  sum = fma(sum, z, 0.10666002);
  sum = fma(sum, z, -0.14211054);
  sum = fma(sum, z, 0.19993773);
  sum = fma(sum, z, -0.33333153);
  var angle = fma(sum * z, t, t);
  angle = select(angle, 1.57079633 - angle, magnitude_bits(y) > magnitude_bits(x));
  angle = select(angle, 3.14159265 - angle, is_negative(x));
  return select(with_sign_of(angle, y), not_a_number(), high > infinity_bits);
}

fn hyperbolic_tangent(x: f32) -> f32 {
  // To 6e-9 below 0.6.
  let z = x * x;
  var sum = fma(-0.0059058676, z, 0.020805383);
  sum = fma(sum, z, -0.053786684);
  sum = fma(sum, z, 0.13331959);
  sum = fma(sum, z, -0.333333);
  let far = 1 - 2 / (exponential(2 * min(abs(x), 20.0)) + 1);
  return select(with_sign_of(select(far, fma(sum * z, x, x), abs(x) < 0.6), x), x, is_nan(x));
}

fn error_function(x: f32) -> f32 {
  // erf(x) / x - 1 below 1, to 2e-8.
  let z = x * x;
  var near = fma(7.889122e-05, z, -0.0008020842);
  near = fma(near, z, 0.0051895357);
  near = fma(near, z, -0.026854444);
  near = fma(near, z, 0.112836);
  near = fma(near, z, -0.37612626);
  near = fma(near, z, 0.12837917);
  // log2 erfc(x) from 1 to 4, for an error of 6e-9 in erf.
  let a = min(abs(x), 4.0);
  var far = fma(0.0002677269, a, -0.0042409585);
  far = fma(far, a, 0.03145843);
  far = fma(far, a, -0.14865151);
  far = fma(far, a, -0.920765);
  far = fma(far, a, -1.6259751);
  far = fma(far, a, -0.0005103072);
  return select(with_sign_of(select(1 - exp2(far), fma(near, x, x), a < 1), x), x, is_nan(x));
}

fn sigmoid(x: f32) -> f32 {
  let small = exponential(from_bits(bitcast<u32>(x) | sign_bit));
  return select(1.0, small, is_negative(x)) / (1 + small);
}

/// The normal distribution's tail beyond |x|, through a polynomial for its logarithm. Even times |x|
/// it is right to 5e-8. Past 6.5 it is under 5e-11, and is dropped.
fn normal_tail(x: f32) -> f32 {
  let a = abs(x);
  var power = fma(1.5247288e-07, a, -3.8764147e-06);
  power = fma(power, a, 3.8644757e-05);
  power = fma(power, a, -0.00016321549);
  power = fma(power, a, -0.00021149534);
  power = fma(power, a, 0.007168824);
  power = fma(power, a, -0.052567177);
  power = fma(power, a, -0.4591874);
  power = fma(power, a, -1.1511071);
  return select(0.0, exp2(fma(power, a, -1.0)), magnitude_bits(x) < bitcast<u32>(6.5f));
}

/// For a function with f(x) + f(-x) = 1, from its value at -|x|.
fn mirrored(below: f32, x: f32) -> f32 { return opaque(select(1 - below, below, is_negative(x))); }

fn gelu_erf(x: f32) -> f32 { return x * mirrored(normal_tail(x), x); }

fn gelu_erf_slope(x: f32) -> f32 {
  let a = min(abs(x), 15.0);
  let below = normal_tail(x) - a * 0.39894228 * exp2(a * a * (-0.5 * log2_e));
  return select(mirrored(below, x), x, is_nan(x));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel. Here 2u = x (linear + cubic x^2).
const gelu_linear = 1.5957691216057308;
const gelu_cubic = 0.07135481627260025;

fn gelu_tanh(x: f32) -> f32 {
  return with_sign_of(x * sigmoid(x * fma(x * x, gelu_cubic, gelu_linear)), x);
}

fn gelu_tanh_slope(x: f32) -> f32 {
  let a = min(abs(x), 11.0);
  let gate = sigmoid(-a * fma(a * a, gelu_cubic, gelu_linear));
  let below = gate * fma(-a * fma(a * a, 3 * gelu_cubic, gelu_linear), 1 - gate, 1.0);
  return select(mirrored(below, x), x, is_nan(x));
}
