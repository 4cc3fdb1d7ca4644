// Defines `stage_NAME(thread, corner, lines)`, which carries a whole tile of operand `name` as
// tile_loader.wgsl describes. Thread `first_thread` takes the first block, so that two tiles with few
// blocks can be loaded at once, by different threads.
#include "tile_loader.wgsl" name = name
#let blocks = outer * depth / 16

fn stage_${name}${alias}(thread: u32, corner: ${corner_type}, lines: u32) {
#for round in (blocks + threads - 1) / threads
  let block${round} = (thread + ${threads - first_thread}) % ${threads} + ${round * threads};
  if (block${round} < ${blocks}) {
    store_tile_${name}${alias}(0, block${round}, fetch_${name}${alias}(corner, block${round}), true, lines);
  }
#end
}
