// Combines the partial results of split-KV, each of which was measured from its own maximum. A team
// takes one packet of a row, and its members share out the parts.
#include "attention_result.wgsl"
#include "team_reduce.wgsl" name = "team_max", type = "f32", formula = "max(a, b)"
#include "team_reduce.wgsl" name = "team_total", type = "f32", formula = "a + b"
#include "team_reduce.wgsl" name = "team_sums", type = "vec4f", formula = "a + b"

fn run(group: u32, thread: u32) {
  let teammate = team_position(group, thread);
  let row = teammate.team / packets_in(p.column_count);
  let column = 4 * (teammate.team % packets_in(p.column_count));
  let at = plus(along_row(min(row, p.row_count - 1)), along_column(column));

  var own_max = minus_infinity();
  var sums = vec4f();
  var total = 0.0;
  for (var part = teammate.member; part < p.part_count; part += teammate.members) {
    let next = plus(at, along_part(part));
    let maxima = vec2f(own_max, load_row_max(next.row_max));
    own_max = max(maxima.x, maxima.y);
    let fades = weights_of(maxima.xyxy, reference_of(vec4f(own_max)));
    sums = sums * fades.x + load4_partial(next.partial) * fades.y;
    total = total * fades.x + load_total(next.total) * fades.y;
  }
  let row_max = team_max(thread, own_max);
  let fade = weights_of(vec4f(own_max), reference_of(vec4f(row_max)));
  sums = team_sums(thread, sums * fade);
  total = team_total(thread, total * fade.x);
  if ((teammate.member == 0) & (row < p.row_count)) {
    store_result(at, column, p.column_count, sums, row_max, total);
  }
}
