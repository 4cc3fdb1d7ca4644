// The largest of a row of x, and the sum of exp(x - peak). `max` may drop a NaN, but its weight is
// NaN and so is the total.
#include "row.wgsl"
#include "combine.wgsl" name = "team_max", type = "f32", formula = "max(a, b)"

fn fetch(at: Offsets) -> vec4f { return load4_x(at.x); }

fn weights_of(x: vec4f, peak: f32) -> vec4f { return exp2((x - peak) * log2_e); }

struct Normalizer {
  peak: f32,
  total: f32,
}

fn normalizer_of(thread: u32, row: Row) -> Normalizer {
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
  return Normalizer(peak, row_sum(thread, sums));
}
