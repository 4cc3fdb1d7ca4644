#include "apply.wgsl"
#include "elements.wgsl"

fn visit(at: Offsets, count: u32) { apply(at, count, vec4f()); }
