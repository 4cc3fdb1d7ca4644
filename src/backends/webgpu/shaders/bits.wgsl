// Floats by their bits. Shader compilers assume that no value is NaN or infinite, and may flush
// subnormals, so whatever must be exact about those is done on integers.

const sign_bit = 0x80000000u;
const infinity_bits = 0x7f800000u;
const log2_e = 1.442695;

/// A constant expression may not be infinite, but a function's result may.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn infinity() -> f32 { return from_bits(infinity_bits); }
fn minus_infinity() -> f32 { return from_bits(sign_bit | infinity_bits); }
fn not_a_number() -> f32 { return from_bits(0x7fc00000u); }

fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & ~sign_bit; }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > infinity_bits; }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < infinity_bits; }
fn is_negative(x: f32) -> bool { return bitcast<i32>(x) < 0; }

fn with_sign_of(magnitude: f32, x: f32) -> f32 {
  return bitcast<f32>(magnitude_bits(magnitude) | (bitcast<u32>(x) & sign_bit));
}

/// An integer that orders as `x` does, with both zeros level.
fn rank_of(x: f32) -> i32 {
  let magnitude = i32(magnitude_bits(x));
  return select(magnitude, -magnitude, is_negative(x));
}

/// The nearest float16. How `pack2x16float` and `f16` round is up to the device.
fn float16_bits(x: f32) -> u32 {
  let magnitude = magnitude_bits(x);
  let normal = (magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13) & 1)) >> 13;
  // The last place of one half is float16's smallest step.
  let subnormal = bitcast<u32>(bitcast<f32>(magnitude) + 0.5) - 0x3f000000u;
  let finite = select(min(normal, 0x7c00u), subnormal, magnitude < 0x38800000u);
  return select(finite, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16) & 0x8000u);
}

/// The nearest bfloat16.
fn bfloat16_bits(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16) & 1)) >> 16, 0x7fc0u, is_nan(x));
}

fn from_float16(bits: u32) -> f32 { return unpack2x16float(bits).x; }
fn from_bfloat16(bits: u32) -> f32 { return bitcast<f32>(bits << 16); }

/// The nearest FP8 code, for a format with this bias that lacks `dropped` of an f32's fraction
/// bits. Whatever lies past the limit saturates, infinity too.
fn float8_bits(x: f32, dropped: u32, bias: u32, limit: f32) -> u32 {
  let magnitude = min(magnitude_bits(x), bitcast<u32>(limit));
  let rounded = magnitude + ((1u << (dropped - 1)) - 1) + ((magnitude >> dropped) & 1);
  let normal = (rounded - ((127 - bias) << 23)) >> dropped;
  let least_normal = (128 - bias) << 23;
  // The last place of this float is the format's smallest step.
  let anchor = least_normal + (dropped << 23);
  let subnormal = bitcast<u32>(bitcast<f32>(magnitude) + bitcast<f32>(anchor)) - anchor;
  let finite = select(normal, subnormal, magnitude < least_normal);
  return select(finite, 0x7fu, is_nan(x)) | ((bitcast<u32>(x) >> 24) & 0x80u);
}

fn float8_e4m3_bits(x: f32) -> u32 { return float8_bits(x, 20u, 7u, 448.0); }
fn float8_e5m2_bits(x: f32) -> u32 { return float8_bits(x, 21u, 15u, 57344.0); }

/// Not through a float16, whose subnormals a device may flush. Codes from `first_special` on are
/// infinity, if their fraction is zero, or NaN.
fn from_float8(bits: u32, dropped: u32, bias: u32, first_special: u32) -> f32 {
  let code = bits & 0x7fu;
  let least_normal = (128 - bias) << 23;
  let normal = (code << dropped) + ((127 - bias) << 23);
  let subnormal = bitcast<f32>((code << dropped) | least_normal) - bitcast<f32>(least_normal);
  let finite = select(normal, bitcast<u32>(subnormal), normal < least_normal);
  let magnitude = select(finite, normal | infinity_bits, code >= first_special);
  return bitcast<f32>(magnitude | ((bits & 0x80u) << 24));
}

fn from_float8_e4m3(bits: u32) -> f32 { return from_float8(bits, 20u, 7u, 0x7fu); }
fn from_float8_e5m2(bits: u32) -> f32 { return from_float8(bits, 21u, 15u, 0x7cu); }

/// The high word of a product.
fn multiply_high(a: u32, b: u32) -> u32 {
  let first = (a >> 16) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16);
  let second = (a & 0xffffu) * (b >> 16) + (first & 0xffffu);
  return (a >> 16) * (b >> 16) + (first >> 16) + (second >> 16);
}

/// How many packets of four hold `count` elements.
fn packets_in(count: u32) -> u32 { return (count + 3) / 4; }

/// Which elements of a packet are among the first `count`.
fn first_of_four(count: u32) -> vec4<bool> { return vec4u(0, 1, 2, 3) < vec4u(count); }
