// The first half of one pass of a radix sort. A workgroup has a thread for each value of an 8-bit
// digit, and counts the digits of its own range of one row's keys.
#include "sort_range.wgsl"

var<workgroup> histogram: array<atomic<u32>, ${threads}>;

fn run(group: u32, thread: u32) {
  atomicStore(&histogram[thread], 0u);
  workgroupBarrier();
  let range = range_of(group);
  for (var entry = range.begin + thread; entry < range.end; entry += ${threads}) {
    atomicAdd(&histogram[(load_keys(entry) >> p.shift) % ${threads}], 1u);
  }
  workgroupBarrier();
  store_counts(group * ${threads} + thread, atomicLoad(&histogram[thread]));
}
