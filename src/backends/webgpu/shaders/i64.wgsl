// The operations of an expression on i64, which is a `Wide` in two's complement. In memory it is two
// operands: NAME has the low words, and NAME_high the others.
#include "wide.wgsl"

alias WidePacket = array<Wide, 4>;

fn joined(low: vec4u, high: vec4u) -> WidePacket {
  return WidePacket(Wide(low.x, high.x), Wide(low.y, high.y), Wide(low.z, high.z),
                    Wide(low.w, high.w));
}

fn low_words(x: WidePacket) -> vec4u { return vec4u(x[0].x, x[1].x, x[2].x, x[3].x); }
fn high_words(x: WidePacket) -> vec4u { return vec4u(x[0].y, x[1].y, x[2].y, x[3].y); }

fn is_negative_i64(x: Wide) -> bool { return x.y >= sign_bit; }
fn negated_if(x: Wide, condition: bool) -> Wide { return select(x, negated(x), condition); }
fn abs_i64(x: Wide) -> Wide { return negated_if(x, is_negative_i64(x)); }

fn subtract_i64(a: Wide, b: Wide) -> Wide { return Wide(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn multiply_i64(a: Wide, b: Wide) -> Wide {
  return Wide(a.x * b.x, multiply_high(a.x, b.x) + a.x * b.y + a.y * b.x);
}

/// Of unsigned integers.
fn is_below(a: Wide, b: Wide) -> bool { return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x)); }

fn less_i64(a: Wide, b: Wide) -> bool {
  return is_below(a ^ Wide(0, sign_bit), b ^ Wide(0, sign_bit));
}

fn maximum_i64(a: Wide, b: Wide) -> Wide { return select(a, b, less_i64(a, b)); }
fn minimum_i64(a: Wide, b: Wide) -> Wide { return select(b, a, less_i64(a, b)); }

fn shift_left_i64(x: Wide, count: Wide) -> Wide {
  return shifted_left(x, select(64u, count.x, count.y == 0));
}

fn shift_right_i64(x: Wide, count: Wide) -> Wide {
  let signs = select(Wide(), ~Wide(), is_negative_i64(x));
  return shifted_right(x ^ signs, select(64u, count.x, count.y == 0)) ^ signs;
}

fn i64_of_i32(x: i32) -> Wide { return bitcast<Wide>(vec2i(x, x >> 31)); }

fn i64_of_f32(x: f32) -> Wide {
  let bits = magnitude_bits(x);
  let whole = shifted(Wide((bits & 0x7fffffu) | 0x800000u, 0), i32(bits >> 23) - 150);
  let greatest = low_bits(63u);
  let limit = select(greatest, ~greatest, is_negative(x));
  let finite = select(negated_if(whole, is_negative(x)), limit, bits >= bitcast<u32>(0x1p63f));
  return select(finite, Wide(), is_nan(x));
}

fn f32_of_i64(x: Wide) -> f32 {
  let magnitude = abs_i64(x);
  let dropped = max(bit_length(magnitude) - 24, 0);
  let value = f32(rounded(magnitude, -dropped).x) * bitcast<f32>((dropped + 127) << 23);
  return bitcast<f32>(bitcast<u32>(value) | (x.y & sign_bit));
}

// Long division in digits of 16 bits, which is Knuth's algorithm D. A divisor has its top bit set,
// and is greater than the leading word of its dividend.

/// (top * 2^16 + next) / divisor. The leading digits give a guess that is at most two too large.
fn quotient_digit(top: u32, next: u32, divisor: u32) -> u32 {
  let leading = divisor >> 16;
  var digit = top / leading;
#for correction in 2
  {
    let rest = top - digit * leading;
    digit -= u32((rest <= 0xffffu) & (digit * (divisor & 0xffffu) > ((rest << 16) | next)));
  }
#end
  return digit;
}

fn quotient_word(x: Wide, divisor: u32) -> u32 {
  let first = quotient_digit(x.y, x.x >> 16, divisor);
  let rest = ((x.y << 16) | (x.x >> 16)) - first * divisor;
  return (first << 16) | quotient_digit(rest, x.x & 0xffffu, divisor);
}

/// Of unsigned integers, where b is not zero.
fn quotient_of(a: Wide, b: Wide) -> Wide {
  if (b.y == 0) {
    let lift = countLeadingZeros(b.x);
    return Wide(quotient_word(shifted_left(Wide(a.x, a.y % b.x), lift), b.x << lift), a.y / b.x);
  }
  // The divisor's leading 32 bits give the quotient, or one more.
  let lift = countLeadingZeros(b.y);
  let guess = quotient_word(shifted_right(a, 1u), shifted_left(b, lift).y) >> (31 - lift);
  let least = Wide(max(guess, 1u) - 1, 0);
  return Wide(least.x + u32(!is_below(subtract_i64(a, multiply_i64(least, b)), b)), 0);
}

fn divide_i64(a: Wide, b: Wide) -> Wide {
  if (is_zero(b)) {
    return Wide();
  }
  return negated_if(quotient_of(abs_i64(a), abs_i64(b)), is_negative_i64(a ^ b));
}

fn fmod_i64(a: Wide, b: Wide) -> Wide {
  return select(subtract_i64(a, multiply_i64(divide_i64(a, b), b)), Wide(), is_zero(b));
}

fn power_i64(base: Wide, exponent: Wide) -> Wide {
  var result = Wide(1, 0);
  var factor = base;
  for (var bits = exponent; !is_zero(bits); bits = shifted_right(bits, 1u)) {
    result = select(result, multiply_i64(result, factor), (bits.x & 1) != 0);
    factor = multiply_i64(factor, factor);
  }
  return select(result, Wide(), is_negative_i64(exponent) & any(abs_i64(base) != Wide(1, 0)));
}
