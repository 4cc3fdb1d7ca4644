// Casts between any two dtypes, as `Tensor::to` describes them. It works on integers alone, so it
// needs no 64-bit feature, rounds once, and keeps subnormals. A 64-bit element is two operands: its
// low words and its high ones.
#include "elements.wgsl"
#include "wide.wgsl"

/// Any element of any dtype: magnitude * 2^exponent. Infinity has a vast exponent.
struct Number {
  is_negative: bool,
  is_nan: bool,
  magnitude: Wide,
  exponent: i32,
}

fn decode(bits: Wide) -> Number {
  let is_negative = ${source.is_signed} == 1 && shifted_right(bits, ${source.bits - 1}).x != 0;
#if source.fraction_bits > 0
  #let top = (1 << source.bits - 1 - source.fraction_bits) - 1
  let field = i32(shifted_right(bits, ${source.fraction_bits}).x & ${top});
  let fraction = bits & low_bits(${source.fraction_bits});
  let magnitude = fraction | shifted_left(Wide(u32(field != 0), 0), ${source.fraction_bits});
  #if source.fraction_bits == 3
  // E4M3 has no infinity, and only its last code is NaN.
  let is_special = (bits.x & 0x7f) == 0x7f;
  #else
  let is_special = field == ${top};
  #end
  let exponent = select(max(field, 1) - ${top / 2 + source.fraction_bits}, 9999, is_special);
  return Number(is_negative, is_special & !is_zero(fraction), magnitude, exponent);
#elif source.is_bool
  return Number(false, false, Wide(u32(bits.x != 0), 0), 0);
#else
  let magnitude = select(bits, negated(bits) & low_bits(${source.bits}), is_negative);
  return Number(is_negative, false, magnitude, 0);
#end
}

fn encode(x: Number) -> Wide {
  let length = bit_length(x.magnitude) + x.exponent;
#if result.is_bool
  return Wide(u32(!is_zero(x.magnitude)), 0);
#elif result.fraction_bits > 0
  #let top = (1 << result.bits - 1 - result.fraction_bits) - 1
  let field = max(length - 1 + ${top / 2}, 1);
  // The leading one adds itself to the exponent, as does a carry out of the rounding.
  let mantissa = rounded(x.magnitude, x.exponent - (field - ${top / 2 + result.fraction_bits}));
  var bits = sum_of(shifted_left(Wide(u32(field - 1), 0), ${result.fraction_bits}), mantissa);
  #if result.bits == 8
  // FP8 saturates at its greatest finite code.
  bits.x = select(min(bits.x, select(0x7bu, 0x7eu, ${result.fraction_bits} == 3)), 0x7fu, x.is_nan);
  #else
  bits = select(bits, shifted_left(Wide(${top}, 0), ${result.fraction_bits}), field >= ${top});
  bits |= shifted_left(Wide(u32(x.is_nan), 0), ${result.fraction_bits - 1});
  #end
  bits = select(bits, Wide(), is_zero(x.magnitude));
  return bits | shifted_left(Wide(u32(x.is_negative), 0), ${result.bits - 1});
#else
  let whole = shifted(x.magnitude, x.exponent);
  var bits = select(whole, negated(whole), x.is_negative);
  #if source.fraction_bits > 0
  let greatest = low_bits(${result.bits - result.is_signed});
  let is_beyond = (length > ${result.bits - result.is_signed}) & !is_zero(x.magnitude);
  bits = select(bits, select(greatest, ~greatest, x.is_negative), is_beyond);
  bits = select(bits, Wide(), x.is_nan | (x.is_negative & (${result.is_signed} == 0)));
  #end
  return bits;
#end
}

fn visit(at: Offsets, count: u32) {
  let low = load4_input0(at.input0);
#if source.bits == 64
  let high = load4_input1(at.input1);
#else
  let high = vec4u();
#end
  var results: array<vec4u, 2>;
#for i in 4
  let result${i} = encode(decode(Wide(low[${i}], high[${i}])));
  results[0][${i}] = result${i}.x;
  results[1][${i}] = result${i}.y;
#end
  store4_output0(at.output0, count, results[0]);
#if result.bits == 64
  store4_output1(at.output1, count, results[1]);
#end
}
