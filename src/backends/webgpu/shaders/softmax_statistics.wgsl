// The largest of a row of x, and the sum of exp(x - row_max). `max` may drop a NaN, but its weight is
// NaN and so is the total.
#include "row.wgsl"
#include "team_reduce.wgsl" name = "team_max", type = "f32", formula = "max(a, b)"

fn fetch(at: Offsets) -> vec4f { return load4_x(at.x); }

fn weights_of(x: vec4f, row_max: f32) -> vec4f { return exp2((x - row_max) * log2_e); }

struct Normalizer {
  row_max: f32,
  total: f32,
}

fn normalizer_of(thread: u32, row: Row) -> Normalizer {
  var row_maxima = vec4f(minus_infinity());
  for (var column = row.first; column < p.column_count; column += row.round) {
#for i in held
    row_maxima = select(row_maxima, max(row_maxima, packet${i}(row, column)),
                   first_of_four(left_from(column + ${i} * row.spacing)));
#end
  }
  let row_max = team_max(thread, max(max(row_maxima.x, row_maxima.y), max(row_maxima.z, row_maxima.w)));

  var sums = vec4f();
  for (var column = row.first; column < p.column_count; column += row.round) {
#for i in held
    sums += select(vec4f(), weights_of(packet${i}(row, column), row_max),
                   first_of_four(left_from(column + ${i} * row.spacing)));
#end
  }
  return Normalizer(row_max, row_sum(thread, sums));
}
