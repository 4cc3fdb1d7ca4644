// Adds up the shares that for_each.wgsl has left, with a workgroup for each item.
#let sum_count = (results + 3) / 4
#include "workgroup_sums.wgsl"

fn run(group: u32, thread: u32) {
  var range = vec2u();
#for item in items
  range = select(range, vec2u(p.first${item}, p.first${item + 1}), group == ${item});
#end
#for i in sum_count
  var total${i} = vec4f();
  for (var share = range.x + thread; share < range.y; share += ${threads}) {
    total${i} += load4_shares(4 * (share * ${sum_count} + ${i}));
  }
  put_term(${i}, thread, total${i});
#end
  workgroupBarrier();
  add_terms(thread);
  workgroupBarrier();
  if (thread == 0) {
#for i in results
    store_output${i}(group, total_of(${i / 4})[${i % 4}]);
#end
  }
}
