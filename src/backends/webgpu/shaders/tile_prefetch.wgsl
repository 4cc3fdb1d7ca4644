// Shares out the blocks of two operands' tiles, `left`'s and then `right`'s, among the threads.
#include "lanes.wgsl"
#let blocks = left_blocks + right_blocks
#let rounds = (blocks + threads - 1) / threads

/// One thread's blocks, on their way from the operands to the tiles.
struct Prefetched {
#for round in rounds
  block${round}: ${block_type},
#end
}

// All but at most one round are wholly of one operand, which the compiler is told.
#for round in rounds
fn is_left${round}(thread: u32) -> bool {
  #if (round + 1) * threads <= left_blocks
  return true;
  #elif round * threads >= left_blocks
  return false;
  #else
  return thread < ${left_blocks - round * threads};
  #end
}
#end

fn fetch_tiles(thread: u32, left_corner: ${corner_type}, right_corner: ${corner_type}) -> Prefetched {
  var prefetched: Prefetched;
#for round in rounds
  if (is_left${round}(thread)) {
    prefetched.block${round} = fetch_${left}(left_corner, thread + ${round * threads});
  } else {
    prefetched.block${round} = fetch_${right}(right_corner, thread + ${round * threads} - ${left_blocks});
  }
#end
  return prefetched;
}

fn store_tiles(thread: u32, stage: u32, prefetched: Prefetched, is_ragged: bool, lines: u32) {
#for round in rounds
  let block${round} = thread + ${round * threads};
  if (is_left${round}(thread)) {
    store_tile_${left}(stage, block${round}, prefetched.block${round}, is_ragged, lines);
  } else if (${(round + 1) * threads <= blocks} == 1 || block${round} < ${blocks}) {
    store_tile_${right}(stage, block${round} - ${left_blocks}, prefetched.block${round}, is_ragged, lines);
  }
#end
}
