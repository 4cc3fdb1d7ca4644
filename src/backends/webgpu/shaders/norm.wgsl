// Layer or RMS norm. The variance is summed about the mean, in a pass of its own, so it does not
// cancel.
#include "row.wgsl"

fn fetch(at: Offsets) -> vec4f {
#if has_residual
  return load4_x(at.x) + load4_residual(at.residual);
#else
  return load4_x(at.x);
#end
}

fn run(group: u32, thread: u32) {
  let row = begin_row(group, thread);
  let count = f32(p.column_count);

#if is_centred
  var sums = vec4f();
  for (var column = row.first; column < p.column_count; column += row.round) {
  #for i in held
    sums += select(vec4f(), packet${i}(row, column),
                   first_of_four(left_from(column + ${i} * row.spacing)));
  #end
  }
  let mean = opaque(row_sum(thread, sums) / count);
#else
  let mean = 0.0;
#end

  var squares = vec4f();
  for (var column = row.first; column < p.column_count; column += row.round) {
#for i in held
    let centred${i} = select(vec4f(), packet${i}(row, column) - mean,
                             first_of_four(left_from(column + ${i} * row.spacing)));
    squares = fma(centred${i}, centred${i}, squares);
#end
  }
  let scale = inverseSqrt(row_sum(thread, squares) / count + bitcast<f32>(p.scalar0));

  for (var column = row.first; row.is_real && column < p.column_count; column += row.round) {
#for i in held
    let column${i} = column + ${i} * row.spacing;
    if (column${i} < p.column_count) {
      let at = at_column(row, column${i});
      let x = packet${i}(row, column);
      var y = (x - mean) * scale;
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
