// What a norm takes from a row. The variance is summed about the mean, in a pass of its own, so it
// does not cancel. Scalar 0 is epsilon.
#include "row.wgsl"

/// A normalised element is (x - mean) * scale.
struct Moments {
  mean: f32,
  scale: f32,
}

fn moments_of(thread: u32, row: Row) -> Moments {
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
  return Moments(mean, scale);
}
