// What every shader is built on: its parameters, its buffers, an accessor for each operand, and the
// entry point, which calls the `run(group, thread)` of the step's own file.
#if uses_f16
enable f16;
#end
#include "bits.wgsl"

struct Parameters {
#for parameter in parameters
  ${parameter}: u32,
#end
}

@group(0) @binding(0) var<uniform> p: Parameters;
#for i in bindings
@group(0) @binding(${i + 1})
var<storage, ${buffer${i}.access}> buffer${i}: array<${buffer${i}.element}>;
#end

/// Zero, as the compiler cannot know. Nothing is regrouped or simplified across this function.
fn opaque(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ p.zero); }
fn opaque4(x: vec4f) -> vec4f { return bitcast<vec4f>(bitcast<vec4u>(x) ^ vec4u(p.zero)); }

/// A point of the step's space, as the elements from the start of each operand.
struct Offsets {
#for accessor in accessors
  ${accessor}: u32,
#end
}

fn plus(a: Offsets, b: Offsets) -> Offsets {
  var sum: Offsets;
#for accessor in accessors
  sum.${accessor} = a.${accessor} + b.${accessor};
#end
  return sum;
}

// The way to the point numbered `index` among the axes of one label.
#for label in labels
fn along_${label}(index: u32) -> Offsets {
  var at: Offsets;
  var rest = index;
  #let rank = ${label}.rank
  #for i in rank
    #let axis = rank - 1 - i
    #if axis > 0
  let coordinate${axis} = rest % p.${label}_size${axis};
  rest /= p.${label}_size${axis};
    #else
  let coordinate0 = rest;
    #end
    #for accessor in accessors
  at.${accessor} += coordinate${axis} * p.${label}_stride${axis}_${accessor};
    #end
  #end
  return at;
}
#end

#for accessor in accessors
  #include "accessors.wgsl" name = accessor
#end

#if uses_subgroups
var<private> subgroup_width: u32;
#end

// The defaults for tile_loader.wgsl.
#let alias = ""
#let has_own_fetch = 0
#let corner_type = "u32"
#let block_type = "mat4x4f"
#include shader

@compute @workgroup_size(${threads})
fn main(
  @builtin(workgroup_id) place: vec3u,
#if uses_subgroups
  @builtin(subgroup_size) width: u32,
  @builtin(subgroup_id) subgroup: u32,
  @builtin(subgroup_invocation_id) lane: u32,
#else
  @builtin(local_invocation_index) thread: u32,
#end
) {
#if uses_subgroups
  // The standard leaves open which invocations form a subgroup, so they are numbered by that.
  let thread = subgroup * width + lane;
  subgroup_width = width;
#end
  // A long line of workgroups is folded into a rectangle, whose last row may stick out. A step with
  // much work takes several dispatches, each of which runs one range of its workgroups.
  let group = p.first_group + place.y * p.grid_width + place.x;
  if (group < p.end_group) {
    run(group, thread);
  }
}
