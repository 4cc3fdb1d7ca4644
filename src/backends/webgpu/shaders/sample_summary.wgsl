// The first of Sample's two steps: a thread summarizes each segment of each row.
#include "sample_segments.wgsl"

fn run(group: u32, thread: u32) {
  let item = group * ${threads} + thread;
  if (item >= p.row_count * p.segments) {
    return;
  }
  let row = along_row(item / p.segments);
  let segment = item % p.segments;
  let temperature = load_temperature(row.temperature);

  var maxima = vec4i(-infinite_rank);
  for (var column = segment * p.length; column < segment_end(segment); column += 16) {
#for packet in 4
    maxima = max(maxima, load_ranks(row, column + ${4 * packet}));
#end
  }
  let maximum = max(max(maxima.x, maxima.y), max(maxima.z, maxima.w));
  // Any mass but zero serves a row that takes its likeliest token.
  var mass = 1.0;
  if (abs(maximum) < infinite_rank && rank_of(temperature) != 0) {
    mass = segment_mass(row, segment, maximum, least_rank, scale_of(temperature));
  }
  store_summary(row.summary + 2 * segment, maximum);
  store_summary(row.summary + 2 * segment + 1, bitcast<i32>(mass));
  if (segment == 0) {
    store_summary(row.summary + 2 * p.segments, bitcast<i32>(temperature));
  }
}
