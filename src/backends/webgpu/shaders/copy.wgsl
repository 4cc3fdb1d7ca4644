// Moves bits. A 64-bit element is two operands: its low words and its high ones.
#include "elements.wgsl"

fn visit(at: Offsets, count: u32) {
#for i in words
  store4_output${i}(at.output${i}, count, load4_input${i}(at.input${i}));
#end
}
