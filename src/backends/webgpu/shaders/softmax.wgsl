// Softmax or its logarithm, in three passes over a row.
#include "functions.wgsl"
#include "softmax_statistics.wgsl"

fn run(group: u32, thread: u32) {
  let row = begin_row(group, thread);
  let terms = normalizer_of(thread, row);
  let row_max = terms.row_max;
#if is_log
  let log_total = logarithm(terms.total);
#else
  let share = 1 / terms.total;
#end

  for (var column = row.first; row.is_real && column < p.column_count; column += row.round) {
#for i in held
    let column${i} = column + ${i} * row.spacing;
    if (column${i} < p.column_count) {
      let x = packet${i}(row, column);
  #if is_log
      let y = vec4f(opaque(x.x - row_max), opaque(x.y - row_max), opaque(x.z - row_max), opaque(x.w - row_max))
              - log_total;
  #else
      let y = weights_of(x, row_max) * share;
  #end
      store4_y(at_column(row, column${i}).y, left_from(column${i}), y);
    }
#end
  }
}
