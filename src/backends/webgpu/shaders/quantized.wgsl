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

/// The codes of one row in a lane's word `i`, one to a byte. `low` is that word of section 1, and
/// `high` is the word of section 2 that goes with it.
fn codes_of(low: u32, high: u32, i: u32, upper: u32) -> u32 {
#if bits == 8
  return select(low, high, upper == 1);
#else
  var codes = (low >> (4 * upper)) & 0x0f0f0f0f;
  #if bits > 4
  codes |= ((high >> (${bits - 4} * i % 4 + 4 * upper)) << 4) & (${(1 << bits - 4) - 1} * 0x10101010);
  #end
  return codes;
#end
}

/// Four codes, less the zero point. Converting an integer is slow on many GPUs, so each byte is put
/// in the fraction of a float in which it counts whole numbers. Held in a register, that float's
/// bits join the mask in one instruction.
fn centred(codes: u32, zero_point: f32) -> vec4f {
  let bytes = vec2u(codes, codes >> 16).xxyy & vec2u(0xff, 0xff00).xyxy;
  const bases = vec2f(0x1p23f, 0x1p15f);
  return bitcast<vec4f>(bytes | (bitcast<vec2u>(bases) ^ vec2u(p.zero)).xyxy) - (bases + zero_point).xyxy;
}

/// Four weights of a tile's `row`, from a `column` that is a multiple of four.
fn load4_unpacked(tile: u32, row: u32, column: u32) -> vec4f {
  let block = block_at(tile, column);
  let lane = row % 8 * 4 + column / 32 % 4;
  let upper = row / 8;
  let i = column / 4 % 8;
  let low = block + i / 4 * 128 + 4 * lane + i % 4;
#if bits == 8
  let codes = load_weights(low + 256 * upper);
#elif bits == 4
  let codes = codes_of(load_weights(low), 0, i, upper);
#else
  let high = load_weights(block + 256 + ${2 * (bits - 4)} * lane + ${bits - 4} * i / 4);
  let codes = codes_of(load_weights(low), high, i, upper);
#end
  let scaling = scaling_of(load_scales(block, lane, upper), i / 4);
#if has_offsets
  return scaling.scale * centred(codes, scaling.zero_point) + scaling.offset;
#else
  return scaling.scale * centred(codes, scaling.zero_point);
#end
}
