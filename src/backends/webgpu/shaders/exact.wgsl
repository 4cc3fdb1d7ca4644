// The rarer operations of an expression that are exact. WGSL's own differ at the edges.
#include "arithmetic.wgsl"

fn divide_i32(a: i32, b: i32) -> i32 {
  // Where dividing is not defined, multiplying gives what is wanted.
  let is_special = (b == 0) | (b == -1);
  return select(a / select(b, 1, is_special), a * b, is_special);
}

fn fmod_i32(a: i32, b: i32) -> i32 { return select(a - divide_i32(a, b) * b, 0, b == 0); }

fn power_i32(base: i32, exponent: i32) -> i32 {
  var result = 1;
  var factor = base;
  for (var bits = bitcast<u32>(exponent); bits != 0; bits /= 2) {
    result = select(result, result * factor, (bits & 1) != 0);
    factor *= factor;
  }
  return select(result, 0, (exponent < 0) & (abs_i32(base) != 1));
}

fn shift_left_i32(x: i32, count: i32) -> i32 {
  let bits = bitcast<u32>(count);
  return select(0, x << (bits % 32), bits < 32);
}

fn shift_right_i32(x: i32, count: i32) -> i32 { return x >> min(bitcast<u32>(count), 31u); }

/// C's fmodf. It divides the mantissas, and brings the dividend's zeros down eight at a time.
fn fmod_f32(x: f32, y: f32) -> f32 {
  let bits = vec2u(magnitude_bits(x), magnitude_bits(y));
  if (!is_finite(x) | is_nan(y) | (bits.y == 0)) {
    return not_a_number();
  }
  if (bits.x < bits.y) {
    return x;
  }
  // Counted from that of the subnormals.
  let exponents = max(bits >> vec2u(23), vec2u(1)) - 1;
  let mantissas = bits - (exponents << vec2u(23));
  var rest = mantissas.x % mantissas.y;
  for (var zeros = exponents.x - exponents.y; zeros > 0; zeros -= min(zeros, 8u)) {
    rest = (rest << min(zeros, 8u)) % mantissas.y;
  }
  let lift = min(countLeadingZeros(rest) - 8, exponents.y);
  let magnitude = select((rest << lift) + ((exponents.y - lift) << 23), 0u, rest == 0);
  return with_sign_of(from_bits(magnitude), x);
}
