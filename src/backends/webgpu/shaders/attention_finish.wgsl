// Joins the results for the parts of the keys, each of which was measured from its own peak.
#include "elements.wgsl"
#include "weights.wgsl"

fn visit(at: Offsets, count: u32) {
  var peak = minus_infinity();
  for (var part = 0u; part < p.part_count; part++) {
    peak = max(peak, load_peak(at.peak + along_part(part).peak));
  }
  var sums = vec4f();
  var total = 0.0;
  for (var part = 0u; part < p.part_count; part++) {
    let own = plus(at, along_part(part));
    let fade = weights_of(vec4f(load_peak(own.peak)), level_of(vec4f(peak)));
    sums = fma(load4_partial(own.partial), fade, sums);
    total = fma(load_total(own.total), fade.x, total);
  }
  store4_y(at.y, count, averaged(sums, total));
#if has_statistics
  if (count == p.column_count) {
    store_statistics(at, peak, total);
  }
#end
}
