// Indices of either width.
#include "fault.wgsl"

/// As 64 bits, low word first.
fn load_index(at: Offsets) -> vec2u {
  let low = load4_index0(at.index0).x;
#if index_words == 2
  return vec2u(low, load4_index1(at.index1).x);
#else
  return sign_extended(low);
#end
}
