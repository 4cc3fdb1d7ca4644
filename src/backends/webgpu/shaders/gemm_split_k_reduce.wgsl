// Adds up the partial products of split-K, and applies the epilogue.
#include "apply.wgsl"
#include "elements.wgsl"

fn visit(at: Offsets, count: u32) {
  var sums = vec4f();
  for (var part = 0u; part < p.part_count; part++) {
    sums += load4_partial(at.partial + along_part(part).partial);
  }
  apply(at, count, sums);
}
