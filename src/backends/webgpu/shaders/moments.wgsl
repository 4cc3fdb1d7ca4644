// What a norm takes from a row. The variance is summed about the mean, in a pass of its own, so it
// does not cancel. Scalar 0 is epsilon.
#include "norm_scale.wgsl"
#include "row.wgsl"
#include "team_reduce.wgsl" name = "team_sums", type = "vec2f", formula = "a + b"

/// Of the row divided by four, which rounds nothing. Then no distance from the mean overflows, and
/// no scale is subnormal.
struct Moments {
  mean: f32,
  scale: f32,
}

fn centred(x: vec4f, mean: f32) -> vec4f { return opaque4(x * 0.25) - mean; }

fn normalised(x: vec4f, moments: Moments) -> vec4f {
  return centred(x, moments.mean) * moments.scale;
}

/// A power of two that keeps a sum over the row from overflowing.
fn row_gain() -> f32 { return ldexp(0.5, -i32(firstLeadingBit(p.column_count))); }

fn moments_of(thread: u32, row: Row) -> Moments {
  let count = f32(p.column_count);

#if is_centred
  let gain = row_gain();
  var sums = vec4f();
  for (var column = row.first; column < p.column_count; column += row.round) {
  #for i in held
    sums += select(vec4f(), packet${i}(row, column) * gain,
                   first_of_four(left_from(column + ${i} * row.spacing)));
  #end
  }
  let mean = opaque(row_sum(thread, sums) / opaque(4 * count * gain));
#else
  let mean = 0.0;
#end

  let shrink = shrinking();
  var squares = vec4f();
  var shrunken = vec4f();
  for (var column = row.first; column < p.column_count; column += row.round) {
#for i in held
    let centred${i} = select(vec4f(), centred(packet${i}(row, column), mean),
                             first_of_four(left_from(column + ${i} * row.spacing)));
    squares = fma(centred${i}, centred${i}, squares);
    shrunken = fma(centred${i} * shrink, centred${i} * shrink, shrunken);
#end
  }
  let totals = team_sums(thread, vec2(sum_of_four(squares), sum_of_four(shrunken)));
  return Moments(mean, norm_scale(totals, count, bitcast<f32>(p.scalar0)));
}
