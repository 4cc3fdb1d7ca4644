// Writes the elements that a radix sort has put first in each row.
#include "sort_keys.wgsl"

fn run(group: u32, thread: u32) {
  let at = group * ${threads} + thread;
  let row = at / p.kept_count;
  let rank = at % p.kept_count;
  if (row < p.row_count) {
    store_element(row, rank, load_values(row * p.column_count + rank));
  }
}
