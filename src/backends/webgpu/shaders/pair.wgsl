// Shares out the blocks of two factors' tiles, `left`'s and then `right`'s, among the threads.
#include "lanes.wgsl"
#let blocks = left_blocks + right_blocks
#let rounds = (blocks + threads - 1) / threads

/// One thread's blocks, on their way from the operands to the tiles.
struct Cargo {
#for round in rounds
  block${round}: mat4x4f,
#end
}

// All but at most one round are wholly of one factor, which the compiler is told.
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

fn fetch_pair(thread: u32, left_corner: u32, right_corner: u32) -> Cargo {
  var cargo: Cargo;
#for round in rounds
  if (is_left${round}(thread)) {
    cargo.block${round} = fetch_${left}(left_corner, thread + ${round * threads});
  } else {
    cargo.block${round} = fetch_${right}(right_corner, thread + ${round * threads} - ${left_blocks});
  }
#end
  return cargo;
}

fn stash_pair(thread: u32, stage: u32, cargo: Cargo, is_ragged: bool, lines: u32) {
#for round in rounds
  let block${round} = thread + ${round * threads};
  if (is_left${round}(thread)) {
    stash_${left}(stage, block${round}, cargo.block${round}, is_ragged, lines);
  } else if (${(round + 1) * threads <= blocks} == 1 || block${round} < ${blocks}) {
    stash_${right}(stage, block${round} - ${left_blocks}, cargo.block${round}, is_ragged, lines);
  }
#end
}
