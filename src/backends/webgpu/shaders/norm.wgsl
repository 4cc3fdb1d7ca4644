// Layer or RMS norm.
#include "moments.wgsl"

fn fetch(at: Offsets) -> vec4f {
#if has_residual
  return load4_x(at.x) + load4_residual(at.residual);
#else
  return load4_x(at.x);
#end
}

fn run(group: u32, thread: u32) {
  let row = begin_row(group, thread);
  let moments = moments_of(thread, row);

  for (var column = row.first; row.is_real && column < p.column_count; column += row.round) {
#for i in held
    let column${i} = column + ${i} * row.spacing;
    if (column${i} < p.column_count) {
      let at = at_column(row, column${i});
      let x = packet${i}(row, column);
      var y = normalised(x, moments);
  #if has_weight
      y *= load4_weight(at.weight);
  #end
  #if has_bias
      y += load4_bias(at.bias);
  #end
      store4_y(at.y, left_from(column${i}), y);
  #if keeps_sum
      store4_sum(at.sum, left_from(column${i}), x);
  #end
    }
#end
  }
}
