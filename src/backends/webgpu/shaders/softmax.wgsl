// Softmax or its logarithm, in three passes over a row. `max` may drop a NaN, but its weight is NaN
// and so is the total.
#include "functions.wgsl"
#include "row.wgsl"
#include "combine.wgsl" name = "team_max", type = "f32", formula = "max(a, b)"

fn fetch(at: Offsets) -> vec4f { return load4_x(at.x); }

fn weights_of(x: vec4f, peak: f32) -> vec4f { return exp2((x - peak) * log2_e); }

fn run(group: u32, thread: u32) {
  let row = begin_row(group, thread);

  var peaks = vec4f(minus_infinity());
  for (var column = row.first; column < p.column_count; column += row.round) {
#for i in held
    peaks = select(peaks, max(peaks, packet${i}(row, column)),
                   first_of_four(left_from(column + ${i} * row.spacing)));
#end
  }
  let peak = team_max(thread, max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));

  var sums = vec4f();
  for (var column = row.first; column < p.column_count; column += row.round) {
#for i in held
    sums += select(vec4f(), weights_of(packet${i}(row, column), peak),
                   first_of_four(left_from(column + ${i} * row.spacing)));
#end
  }
#if is_log
  let log_total = logarithm(row_sum(thread, sums));
#else
  let share = 1 / row_sum(thread, sums);
#end

  for (var column = row.first; row.is_real && column < p.column_count; column += row.round) {
#for i in held
    let column${i} = column + ${i} * row.spacing;
    if (column${i} < p.column_count) {
      let x = packet${i}(row, column);
  #if is_log
      let y = vec4f(opaque(x.x - peak), opaque(x.y - peak), opaque(x.z - peak), opaque(x.w - peak))
              - log_total;
  #else
      let y = weights_of(x, peak) * share;
  #end
      store4_y(at_column(row, column${i}).y, left_from(column${i}), y);
    }
#end
  }
}
