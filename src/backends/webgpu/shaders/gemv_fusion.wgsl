// What a GEMV takes over from its neighbours: see plan/fusion.hpp.
//
// A norm is applied late. The main loop multiplies by the norm's weight and sums the squares, and the
// products are scaled at the end, so that no load of the matrix waits for a reduction. The file that
// includes this gives `squares` to workgroup_sums.wgsl as its last sum.
#include "apply.wgsl"
#if has_norm
  #include "norm_scale.wgsl"

/// The two sums of norm_scale.wgsl, over what this thread has loaded.
var<private> squares: vec4f;
#end
#if is_gated
var<private> input1: vec4f;
#end

/// A packet of a, or zeros.
fn load_activations(at: Offsets, is_live: bool) -> vec4f {
  var x = select(vec4f(), load4_a(at.a), is_live);
#if has_norm
  let quarter = opaque4(x * 0.25);
  let shrunken = quarter * shrinking();
  squares += vec4f(dot(quarter, quarter), dot(shrunken, shrunken), 0, 0);
  // This leaves room for the products of the largest row.
  x = opaque4(quarter * 0x1p-30f);
  #if has_norm_weight
  x = select(vec4f(), x * load4_norm_weight(at.norm_weight), is_live);
  #end
#end
  return x;
}

/// Runs the epilogue on a packet of products. `second` is that of a gated product's other half.
fn finish(at: Offsets, count: u32, first: vec4f, second: vec4f) {
#if has_norm
  let totals = total_of(${sum_count - 1}).xy;
  let scale = opaque(norm_scale(totals, f32(p.depth_count), bitcast<f32>(p.epsilon))) * 0x1p30f;
#else
  let scale = 1.0;
#end
#if is_gated
  input1 = second * scale;
#end
  apply(at, count, first * scale);
}
