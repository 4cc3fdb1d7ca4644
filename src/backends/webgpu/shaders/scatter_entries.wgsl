// Makes an entry of each row of the source: that row's number, under a key that is its batch and
// then `index_bits` bits of its index. The output may be only a window on the axis that is indexed.
// An index outside it becomes the window's size.
#include "indices.wgsl"

fn run(group: u32, thread: u32) {
  let entry = group * ${threads} + thread;
  if (entry >= p.keys_count) {
    return;
  }
  let batch = entry / p.row_count;
  let row = entry % p.row_count;
  let index = load_index(plus(along_batch(batch), along_row(row)));
  var picked = min(index.x - p.first_picked, p.picked_count);
  if (index.y != 0 || index.x >= p.size) {
    report_fault(p.scalar0, index, p.size);
    picked = p.picked_count;
  }
  store_keys(entry, (batch << p.index_bits) | picked);
  store_values(entry, row);
}
