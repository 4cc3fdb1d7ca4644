// The segments of ir/sampling.hpp, each of which one thread loads and weighs. Logits are compared
// by their ranks, since a shader cannot rely on infinities. A row's summary is each segment's
// greatest rank and its mass relative to that, and then the row's temperature.

const infinite_rank = i32(infinity_bits);
/// Of the least finite float.
const least_rank = 1 - infinite_rank;

fn from_rank(rank: i32) -> f32 { return bitcast<f32>(u32(abs(rank)) | (u32(rank) & sign_bit)); }

/// It is neither zero nor infinite, so that no product with it is NaN.
fn scale_of(temperature: f32) -> f32 { return log2_e / clamp(temperature, 0x1p-126f, 0x1p126f); }

/// Relative to the weight of a finite `larger`.
fn weight_of(rank: i32, larger: i32, scale: f32) -> f32 {
  let exponent = opaque(from_rank(rank) - from_rank(larger)) * scale;
  return select(0.0, exp2(exponent), exponent > -126);
}

/// The same, or zero below the floor.
fn weight_from(floor: i32, rank: i32, larger: i32, scale: f32) -> f32 {
  return select(0.0, weight_of(rank, larger, scale), rank >= floor);
}

/// Of a packet of logits. NaN ranks as infinity, and what is past the row's end as minus infinity.
fn load_ranks(row: Offsets, column: u32) -> vec4i {
  let logits = load4_logits(row.logits + along_column(column).logits);
  var ranks: vec4i;
#for i in 4
  ranks[${i}] = select(rank_of(logits[${i}]), infinite_rank, is_nan(logits[${i}]));
#end
  return select(vec4i(-infinite_rank), ranks, column + vec4u(0, 1, 2, 3) < vec4u(p.column_count));
}

fn segment_mass(row: Offsets, segment: u32, maximum: i32, floor: i32, scale: f32) -> f32 {
  var sums = vec4f();
  for (var column = segment * p.length; column < segment_end(segment); column += 16) {
#for packet in 4
    let ranks${packet} = load_ranks(row, column + ${4 * packet});
#end
#for packet in 4
  #for i in 4
    sums[${i}] += weight_from(floor, ranks${packet}[${i}], maximum, scale);
  #end
#end
  }
  return (sums.x + sums.y) + (sums.z + sums.w);
}

fn segment_end(segment: u32) -> u32 { return min((segment + 1) * p.length, p.column_count); }
