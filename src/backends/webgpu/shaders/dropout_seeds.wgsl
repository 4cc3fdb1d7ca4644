// The seeds of attention's dropout. The operand `draw` is one packet that starts with the
// generator's three arguments, and `position` numbers the rows.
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
