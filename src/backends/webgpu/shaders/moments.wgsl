// What a norm takes from a row. The variance is summed about the mean, in a pass of its own, so it
// does not cancel. Scalar 0 is epsilon.
#include "row.wgsl"
#include "combine.wgsl" name = "team_sums", type = "vec2f", formula = "a + b"

/// A normalised element is (x - mean) * scale.
struct Moments {
  mean: f32,
  scale: f32,
}

fn moments_of(thread: u32, row: Row) -> Moments {
  let count = f32(p.column_count);

#if is_centred
  // A power of two keeps the sum from overflowing, and rounds nothing.
  let gain = ldexp(0.5, -i32(firstLeadingBit(p.column_count)));
  var sums = vec4f();
  for (var column = row.first; column < p.column_count; column += row.round) {
  #for i in held
    sums += select(vec4f(), packet${i}(row, column) * gain,
                   first_of_four(left_from(column + ${i} * row.spacing)));
  #end
  }
  let mean = opaque(row_sum(thread, sums) / opaque(count * gain));
#else
  let mean = 0.0;
#end

  // Squares may overflow, so those of the shrunken row are summed beside them. A second pass for
  // only the rows that need it would put barriers in a branch.
  let shrink = opaque(0x1p-80f);
  var squares = vec4f();
  var shrunken = vec4f();
  for (var column = row.first; column < p.column_count; column += row.round) {
#for i in held
    let centred${i} = select(vec4f(), packet${i}(row, column) - mean,
                             first_of_four(left_from(column + ${i} * row.spacing)));
    squares = fma(centred${i}, centred${i}, squares);
    shrunken = fma(centred${i} * shrink, centred${i} * shrink, shrunken);
#end
  }
  let totals = team_sums(thread, vec2(sum_of_four(squares), sum_of_four(shrunken)));
  let scale = inverseSqrt(totals.x / count + bitcast<f32>(p.scalar0));
  return Moments(mean, select(scale, inverseSqrt(totals.y / count) * shrink, totals.y > 0x1p-40f));
}
