// Carries whole tiles of operand `name` as tile_loader.wgsl describes, in two moves, so that one tile
// travels to registers while the one before it is multiplied. Every thread fetches, even if it has
// nothing to store, since a branch would end with a wait for its loads.
#include "tile_loader.wgsl" name = name
#let blocks = outer * depth / 16
#let rounds = (blocks + threads - 1) / threads

struct Ahead_${name} {
#for round in rounds
  block${round}: mat4x4f,
#end
}

fn fetch_ahead_${name}(thread: u32, corner: ${corner_type}) -> Ahead_${name} {
  var ahead: Ahead_${name};
#for round in rounds
  ahead.block${round} = fetch_${name}(corner, (thread + ${round * threads}) % ${blocks});
#end
  return ahead;
}

/// Lines from `lines` on become zeros.
fn store_ahead_${name}(thread: u32, ahead: Ahead_${name}, lines: u32) {
#for round in rounds
  if (${(round + 1) * threads <= blocks} == 1 || thread < ${blocks - round * threads}) {
    store_tile_${name}(0, thread + ${round * threads}, ahead.block${round}, true, lines);
  }
#end
}
