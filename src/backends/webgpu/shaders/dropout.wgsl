// Dropout on attention's weights, as `ir::Attention` describes it. The operand `draw` is one packet
// that starts with the generator's three arguments, and `position` numbers the rows.
#include "random.wgsl"

/// For the four queries from `at` on.
fn seeds_of(at: Offsets) -> vec4u {
  let draw = load4_draw(0);
  let low = load4_position(at.position);
  let high = load4_position_high(at.position);
  var seeds: vec4u;
#for i in 4
  seeds[${i}] = philox(draw.x, draw.y, draw.z, low[${i}], high[${i}]).x;
#end
  return seeds;
}

fn dropped(values: vec4f, seeds: vec4u, keys: vec4u) -> vec4f {
  var bits = seeds ^ (keys * 0x9e3779b9u);
  bits = (bits ^ (bits >> vec4u(16))) * 0x21f0aaadu;
  bits = (bits ^ (bits >> vec4u(15))) * 0x735a2d97u;
  return select(values * bitcast<f32>(p.scalar2), vec4f(), bits < vec4u(p.scalar1));
}
