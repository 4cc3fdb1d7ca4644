// C's powf. The exponent y log2(x) reaches 128 and must be right to 1e-7, so the logarithm is kept
// in two parts. Leading parts have twelve bits, so their products are exact, fused or not.
#include "functions.wgsl"

fn leading_part(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) & 0xfffff000u); }

/// log2 |x| as a leading part and the rest.
fn split_log2(x: f32) -> vec2f {
  let factors = factors_of(x);
  let m = factors.mantissa;
  // s = (m - 1) / (m + 1), and log2(m) = 2 atanh(s) / ln 2.
  let above = opaque(m - 1);
  let below = opaque(m + 1);
  let below_lead = leading_part(below);
  let below_rest = opaque(m - opaque(below_lead - 1));
  let s_lead = leading_part(above / below);
  let s_rest = (opaque(above - s_lead * below_lead) - s_lead * below_rest) / below;
  let s = opaque(s_lead + s_rest);
  let atanh_rest = opaque(fma(s, atanh_excess(s), s_rest));

  let high = opaque(2.884765625 * s_lead);
  let low = opaque(fma(0.00062445677792677, s_lead, opaque(2.88539008 * atanh_rest)));
  let lead = leading_part(factors.exponent + opaque(high + low));
  return vec2f(lead, opaque(low - opaque(opaque(lead - factors.exponent) - high)));
}

/// |x|^y for finite arguments, where x is not zero.
fn finite_power(x: f32, y: f32) -> f32 {
  let parts = split_log2(x);
  let y_lead = leading_part(y);
  let high = opaque(y_lead * parts.x);
  let low = opaque(fma(opaque(y - y_lead), parts.x, opaque(y * parts.y)));
  let n = round(high + low);
  let result = scaled(exp_near_zero(opaque(opaque(high - n) + low) * 0.6931472), i32(n));
  return select(select(infinity(), 0.0, is_negative(high)), result, abs(high) < 200);
}

fn power(x: f32, y: f32) -> f32 {
  let one = bitcast<u32>(1.0f);
  let base = magnitude_bits(x);
  let is_whole = trunc(y) == y;
  let is_odd = is_whole & (trunc(y / 2) * 2 != y);

  let limit = select(0.0, infinity(), (base > one) != is_negative(y));
  let is_ordinary = is_finite(x) & is_finite(y) & (base != 0);
  var result = select(select(limit, finite_power(x, y), is_ordinary), 1.0, base == one);
  // A square is common, and expected to be exact.
  result = select(result, x * x, y == 2);
  result = select(result, with_sign_of(result, x), is_odd & is_finite(y));
  let is_complex = is_ordinary & is_negative(x) & !is_whole;
  result = select(result, not_a_number(), is_complex | is_nan(x) | is_nan(y));
  return select(result, 1.0, (bitcast<u32>(x) == one) | (magnitude_bits(y) == 0));
}
