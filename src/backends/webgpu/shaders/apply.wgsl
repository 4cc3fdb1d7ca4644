// Evaluates the expression on one packet, and stores its results.
#include "expression.wgsl"

fn apply(at: Offsets, count: u32, given: vec4f) {
  let results = evaluate(at, given);
#for output in outputs
  store4_${output}(at.${output}, count, results.${output});
#end
}
