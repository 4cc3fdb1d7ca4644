// The segments of ir/sampling.hpp, each of which a team loads and weighs. Logits are compared
// by their ranks, since a shader cannot rely on infinities. A row's summary is each segment's
// greatest rank and its mass relative to that, and then the row's temperature.
#include "team_reduce.wgsl" name = "team_sum", type = "f32", formula = "a + b"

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

/// A member's share of a segment's mass. No logit there is NaN or above the `maximum`, which is finite.
fn share_of_mass(row: Offsets, segment: u32, member: u32, maximum: i32, floor: i32, scale: f32) -> f32 {
  // The floats that reach the floor have one range of bits.
  let least_bits = u32(max(floor, 0));
  let span = select(sign_bit | u32(-floor), infinity_bits, floor > 0) - least_bits;
  var sums = vec4f();
  for (var first = segment * p.length; first < segment_end(segment); first += ${4 * members * unroll}) {
#for i in unroll
    let column${i} = first + 4 * (${i * members} + member);
    let logits${i} = load4_logits(row.logits + along_column(column${i}).logits);
#end
#for i in unroll
    let are_kept${i} = (bitcast<vec4u>(logits${i}) - least_bits <= vec4u(span)) &
                       (column${i} + vec4u(0, 1, 2, 3) < vec4u(p.column_count));
    let exponents${i} = opaque4(logits${i} - from_rank(maximum)) * scale;
    sums += select(vec4f(), exp2(max(exponents${i}, vec4f(-126))), are_kept${i});
#end
  }
  return (sums.x + sums.y) + (sums.z + sums.w);
}

fn segment_end(segment: u32) -> u32 { return min((segment + 1) * p.length, p.column_count); }
