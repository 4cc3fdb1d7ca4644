// Unpacks the operand "weights": the words of a matrix that ir/quantized.hpp lays out. `block` is a
// block's first word, `lane` names one group of two of its rows, and `upper` is 1 for the second row.

/// A weight is scale * (code - zero_point) + offset.
struct Scaling {
  scale: f32,
  zero_point: f32,
  offset: f32,
}

fn block_at(tile: u32, column: u32) -> u32 { return (tile * p.slices + column / 128) * ${block_words}; }

/// What sections 3 and 4 hold for one group of one row, in the low bits of two words.
fn load_scales(block: u32, lane: u32, upper: u32) -> vec2u {
  let scales = load_weights(block + ${64 * bits} + lane) >> (16 * upper);
  let extras = block + ${64 * bits + 32};
#if scaling == "symmetric"
  return vec2u(scales, 0);
#elif scaling == "offset"
  return vec2u(scales, load_weights(extras + lane) >> (16 * upper));
#elif scaling == "zero_point"
  return vec2u(scales, load_weights(extras + lane / 2) >> (lane % 2 * 16 + 8 * upper));
#elif scaling == "two_level"
  return vec2u(scales, load_weights(extras + lane / 4 * 2 + upper));
#else
  return vec2u(scales, load_weights(extras + lane / 4) >> (16 * upper));
#end
}

/// For the first or the second `half` of the group.
fn scaling_of(scales: vec2u, half: u32) -> Scaling {
#if scaling == "symmetric"
  return Scaling(from_float16(scales.x), ${1 << bits - 1}, 0);
#elif scaling == "offset"
  return Scaling(from_float16(scales.x), 0, from_float16(scales.y));
#elif scaling == "zero_point"
  return Scaling(from_float16(scales.x), f32(scales.y & 0xff), 0);
#elif scaling == "two_level"
  let both = unpack2x16float(scales.y) * vec2f(vec2u(scales.x, scales.x >> 8) & vec2u(0xff));
  return Scaling(both.x, 0, -both.y);
#else
  let scale = f32(extractBits(bitcast<i32>(scales.x), 8 * half, 8));
  return Scaling(from_float16(scales.y) * scale, ${1 << bits - 1}, 0);
#end
}

/// The codes that start at bit `shift` of each byte, less the zero point. Converting an integer is slow
/// on many GPUs, so a code stays where it is, in the fraction of a float in which that bit counts one.
/// Held in a register, that float's bits join the mask in one instruction.
fn centred(bytes: u32, shift: u32, zero_point: f32) -> vec4f {
  let shifts = vec2u(shift, shift + 8);
  let codes = vec2u(bytes, bytes >> 16).xxyy & (vec2u(${(1 << bits) - 1}) << shifts).xyxy;
  let bases = (150 - shifts) << vec2u(23);
  return bitcast<vec4f>(codes | (bases ^ vec2u(p.zero)).xyxy) - (bitcast<vec2f>(bases) + zero_point).xyxy;
}

/// The codes of one row in a lane's word `i`, less the zero point. `low` is that word of section 1, and
/// `high` is the word of section 2 that goes with it.
fn codes_of(low: u32, high: u32, i: u32, upper: u32, zero_point: f32) -> vec4f {
#if bits == 4
  return centred(low, 4 * upper, zero_point);
#elif bits == 8
  return centred(select(low, high, upper == 1), 0, zero_point);
#else
  let tops = (high >> (${bits - 4} * i % 4 + 4 * upper)) << 4;
  return centred(((low >> (4 * upper)) & 0x0f0f0f0f) | (tops & 0xf0f0f0f0), 0, zero_point);
#end
}

/// Four weights of a tile's `row`, from a `column` that is a multiple of four.
fn load4_unpacked(tile: u32, row: u32, column: u32) -> vec4f {
  let block = block_at(tile, column);
  let lane = row % 8 * 4 + column / 32 % 4;
  let upper = row / 8;
  let i = column / 4 % 8;
  // With 8 bits, the row's own word serves as both.
  let low = load_weights(block + i / 4 * 128 + 4 * lane + i % 4 + ${bits / 8 * 256} * upper);
#if bits == 5 || bits == 6
  let high = load_weights(block + 256 + ${2 * (bits - 4)} * lane + ${bits - 4} * i / 4);
#else
  let high = low;
#end
  let scaling = scaling_of(load_scales(block, lane, upper), i / 4);
  let scaled = scaling.scale * codes_of(low, high, i, upper, scaling.zero_point);
#if has_offsets
  return scaled + scaling.offset;
#else
  return scaled;
#end
}
