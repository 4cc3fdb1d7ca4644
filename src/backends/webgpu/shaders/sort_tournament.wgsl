// One level of a tournament, with a thread for each of its slots.
#include "sort_keys.wgsl"

fn run(group: u32, thread: u32) {
  let at = group * ${threads} + thread;
  let row = at / p.upper_length;
  if (row >= p.row_count) {
    return;
  }
  var first = padding;
  for (var slot = at % p.upper_length; slot < p.length; slot += p.upper_length) {
    let entry = entry_at(row, slot);
    first = select(first, entry, precedes(entry, first));
  }
  store_entry(at, first);
}
