// Gives a radix sort one word of each key. For the second, the positions are in the first's order.
#include "sort_keys.wgsl"

fn run(group: u32, thread: u32) {
  let at = group * ${threads} + thread;
  let row = at / p.column_count;
  if (row >= p.row_count) {
    return;
  }
#if word == 0
  let position = at % p.column_count;
  store_values(at, position);
#else
  let position = load_values(at);
#end
  store_keys(at, entry_at(row, position)[${1 + word}]);
}
