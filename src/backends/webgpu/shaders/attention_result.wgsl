#include "online_softmax.wgsl"

/// Stores the packet at column `value` of a row of `values`: its result, or one part's under split-KV.
fn store_result(at: Offsets, value: u32, values: u32, sums: vec4f, row_max: f32, total: f32) {
#if is_split
  store4_partial(at.partial, values - value, sums);
  if (value == 0) {
    store_row_max(at.row_max, row_max);
    store_total(at.total, total);
  }
#else
  store4_y(at.y, values - value, softmax_finalize(sums, total));
  #if has_statistics
  if (value == 0) {
    store_statistics(at, row_max, total);
  }
  #end
#end
}
