// A packet's elements share one index. The source may be only a window on the axis that is picked
// from: then other steps serve the other indices, and the first also those out of range.
#include "elements.wgsl"
#include "indices.wgsl"

fn visit(at: Offsets, count: u32) {
  let index = load_index(at);
  let is_valid = index.y == 0 && index.x < p.size;
  let picked = index.x - p.first_picked;
  if (is_valid && picked < p.picked_count) {
    let source = plus(at, along_picked(picked));
#for i in words
    store4_output${i}(at.output${i}, count, load4_input${i}(source.input${i}));
#end
  } else if (!is_valid && p.first_picked == 0) {
    report_fault(p.scalar0, index, p.size);
#for i in words
    store4_output${i}(at.output${i}, count, vec4u());
#end
  }
}
