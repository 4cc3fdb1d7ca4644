// Combines the partial results of split-KV, each of which was measured from its own maximum.
#include "elements.wgsl"
#include "online_softmax.wgsl"

fn visit(at: Offsets, count: u32) {
  var row_max = minus_infinity();
  for (var part = 0u; part < p.part_count; part++) {
    row_max = max(row_max, load_row_max(at.row_max + along_part(part).row_max));
  }
  var sums = vec4f();
  var total = 0.0;
  for (var part = 0u; part < p.part_count; part++) {
    let own = plus(at, along_part(part));
    let fade = weights_of(vec4f(load_row_max(own.row_max)), reference_of(vec4f(row_max)));
    sums = fma(load4_partial(own.partial), fade, sums);
    total = fma(load_total(own.total), fade.x, total);
  }
  store4_y(at.y, count, softmax_finalize(sums, total));
#if has_statistics
  if (count == p.column_count) {
    store_statistics(at, row_max, total);
  }
#end
}
