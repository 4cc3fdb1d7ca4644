// Evaluates the expression on one packet, and stores its results.
#include "expression.wgsl"

fn apply(at: Offsets, count: u32, given: vec4f) {
  let results = evaluate(at, given);
#for i in outputs
  store4_output${i}(at.output${i}, count, results.output${i});
#end
}
