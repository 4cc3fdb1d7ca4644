// `ir::Op::random`. Calls that differ only in the word that they take share their ten rounds.

fn philox(key_low: i32, key_high: i32, stream: i32, low: u32, high: u32) -> vec4u {
  var key = bitcast<vec2u>(vec2i(key_low, key_high));
  var counter = vec4u(low, high, bitcast<u32>(stream), 0);
#for round in 10
  counter = vec4u(multiply_high(0xcd9e8d57u, counter.z) ^ counter.y ^ key.x,
                  0xcd9e8d57u * counter.z,
                  multiply_high(0xd2511f53u, counter.x) ^ counter.w ^ key.y,
                  0xd2511f53u * counter.x);
  key += vec2u(0x9e3779b9u, 0xbb67ae85u);
#end
  return counter;
}

fn uniform_from(bits: u32) -> f32 { return f32(bits >> 8) * 0x1p-24f; }
