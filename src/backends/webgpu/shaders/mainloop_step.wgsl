// Statements that end a round of a tiled product: multiply the tiles at hand, and then put the pair
// `next` in their place. With two `stages` that takes one barrier, and otherwise two.
#include "multiply.wgsl" left = "a_tile[stage]", right = "b_tile[stage]", sums = "sum", first_slab = 0
#if stages == 2
stage ^= 1;
#else
workgroupBarrier();
#end
store_tiles(thread, stage, next, false, 0);
workgroupBarrier();
