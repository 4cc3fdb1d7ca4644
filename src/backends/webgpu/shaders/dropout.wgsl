// Dropout on attention's weights, as `ir::Attention` describes it.

fn dropped(values: vec4f, seeds: vec4u, keys: vec4u) -> vec4f {
  var bits = seeds ^ (keys * 0x9e3779b9u);
  bits = (bits ^ (bits >> vec4u(16))) * 0x21f0aaadu;
  bits = (bits ^ (bits >> vec4u(15))) * 0x735a2d97u;
  return select(values * bitcast<f32>(p.scalar2), vec4f(), bits < vec4u(p.scalar1));
}
