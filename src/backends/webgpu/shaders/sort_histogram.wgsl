// The first half of one pass of a radix sort. A workgroup has a thread for each value of an 8-bit
// digit, and counts the digits of its own `share` of the keys.

var<workgroup> histogram: array<atomic<u32>, ${threads}>;

fn run(group: u32, thread: u32) {
  atomicStore(&histogram[thread], 0u);
  workgroupBarrier();
  let end = min((group + 1) * p.share, p.entry_count);
  for (var entry = group * p.share + thread; entry < end; entry += ${threads}) {
    atomicAdd(&histogram[(load_keys(entry) >> p.shift) % ${threads}], 1u);
  }
  workgroupBarrier();
  store_counts(group * ${threads} + thread, atomicLoad(&histogram[thread]));
}
