// The two passes of ir/indexed_write.hpp. The first takes two steps: "clear" and "note". A packet's
// elements share one index. The output and the notes may be only a window on the axis that is
// indexed: then other steps serve the other indices.
#include "elements.wgsl"
#include "indices.wgsl"

fn visit(at: Offsets, count: u32) {
  let index = load_index(at);
  if (index.y != 0 || index.x >= p.size) {
    report_fault(p.scalar0, index, p.size);
    return;
  }
  let picked = index.x - p.first_picked;
  if (picked >= p.picked_count) {
    return;
  }
  let to = plus(at, along_picked(picked));
#if stage == "clear"
  store_writers(to.writers, 0);
#elif stage == "note"
  atomicMax(&buffer${writers.binding}[p.writers_start + to.writers], load4_rows(at.rows).x);
#else
  #if may_repeat
  if (u32(load_writers(to.writers)) != load4_rows(at.rows).x) {
    return;
  }
  #end
  #for i in words
  store4_output${i}(to.output${i}, count, load4_input${i}(at.input${i}));
  #end
#end
}
