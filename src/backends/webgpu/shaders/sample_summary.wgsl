// The first of Sample's two steps: a team summarizes each segment of each row.
#include "sample_segments.wgsl"
#include "team_reduce.wgsl" name = "team_max", type = "i32", formula = "max(a, b)"

fn run(group: u32, thread: u32) {
  let teammate = team_position(group, thread);
  let row = along_row(min(teammate.team / p.segments, p.row_count - 1));
  let segment = teammate.team % p.segments;
  let temperature = load_temperature(row.temperature);

  var maxima = vec4i(-infinite_rank);
  for (var first = segment * p.length; first < segment_end(segment); first += ${4 * members * unroll}) {
#for i in unroll
    maxima = max(maxima, load_ranks(row, first + 4 * (${i * members} + teammate.member)));
#end
  }
  let maximum = team_max(thread, max(max(maxima.x, maxima.y), max(maxima.z, maxima.w)));
  // Any mass but zero serves a row that takes its likeliest token.
  var mass = 1.0 / ${members};
  if (abs(maximum) < infinite_rank && rank_of(temperature) != 0) {
    mass = share_of_mass(row, segment, teammate.member, maximum, least_rank, scale_of(temperature));
  }
  mass = team_sum(thread, mass);
  if (teammate.member != 0 || teammate.team >= p.row_count * p.segments) {
    return;
  }
  store_summary(row.summary + 2 * segment, maximum);
  store_summary(row.summary + 2 * segment + 1, bitcast<i32>(mass));
  if (segment == 0) {
    store_summary(row.summary + 2 * p.segments, bitcast<i32>(temperature));
  }
}
