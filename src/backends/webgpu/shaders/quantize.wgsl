// Quantizes rows to FP8, perhaps after a norm. Magnitudes are compared by their bits, so NaN wins.
#include "arithmetic.wgsl"
#if has_norm
  #include "moments.wgsl"
#else
  #include "row.wgsl"
#end
#include "team_reduce.wgsl" name = "team_max", type = "u32", formula = "max(a, b)"

fn fetch(at: Offsets) -> vec4f { return load4_x(at.x); }

#if has_norm
var<private> moments: Moments;
#end

/// What is quantized of a packet of x.
fn value_of(x: vec4f, at: Offsets) -> vec4f {
  var value = x;
#if has_norm
  value = normalised(value, moments);
#end
#if has_weight
  value *= load4_weight(at.weight);
#end
#if has_bias
  value += load4_bias(at.bias);
#end
#if keeps_result
  #for i in 4
  value[${i}] = decode_result(encode_result(value[${i}]));
  #end
#end
  return value;
}

fn run(group: u32, thread: u32) {
  let row = begin_row(group, thread);
#if has_norm
  moments = moments_of(thread, row);
#end

  var row_maxima = vec4u();
  for (var column = row.first; column < p.column_count; column += row.round) {
#for i in held
    let column${i} = column + ${i} * row.spacing;
    let bits${i} = bitcast<vec4u>(value_of(packet${i}(row, column), at_column(row, column${i})));
    row_maxima = select(row_maxima, max(row_maxima, bits${i} & vec4u(~sign_bit)),
                   first_of_four(left_from(column${i})));
#end
  }
  let row_max = from_bits(team_max(thread, max(max(row_maxima.x, row_maxima.y), max(row_maxima.z, row_maxima.w))));
  let scale = maximum_f32(row_max / opaque(${limit}.0), 0x1p-126f);
  let reciprocal = opaque(1 / scale);
  if (row.is_real && row.first == 0) {
    store_scale(row.origin.scale, scale);
  }

  for (var column = row.first; row.is_real && column < p.column_count; column += row.round) {
#for i in held
    let column${i} = column + ${i} * row.spacing;
    if (column${i} < p.column_count) {
      let at = at_column(row, column${i});
      let value = value_of(packet${i}(row, column), at);
      store4_y(at.y, left_from(column${i}), value * reciprocal);
  #if keeps_result
      store4_result(at.result, left_from(column${i}), value);
  #end
    }
#end
  }
}
