// The gradient of a norm's input. With y the normalised row and g its gradient, it is
// (g - mean(g) - y mean(g y)) scale, where RMS norm lacks the second term.
#include "moments.wgsl"

fn fetch(at: Offsets) -> vec4f { return load4_x(at.x); }

/// It is g times the row's gain, which is taken out only at the end.
fn gradient_at(at: Offsets) -> vec4f {
  let gradient = opaque4(load4_gradient(at.gradient) * row_gain());
#if has_weight
  return gradient * load4_weight(at.weight);
#else
  return gradient;
#end
}

fn run(group: u32, thread: u32) {
  let row = begin_row(group, thread);
  let moments = moments_of(thread, row);
#if keeps_moments
  if (row.is_real && row.first == 0) {
    store_mean(row.origin.mean, moments.mean);
    store_scale(row.origin.scale, moments.scale);
  }
#end

  var sums = vec4f();
  var products = vec4f();
  for (var column = row.first; column < p.column_count; column += row.round) {
#for i in held
    let inside${i} = first_of_four(left_from(column + ${i} * row.spacing));
    let g${i} = gradient_at(at_column(row, column + ${i} * row.spacing));
    let y${i} = normalised(packet${i}(row, column), moments);
    sums += select(vec4f(), g${i}, inside${i});
    products += select(vec4f(), g${i} * y${i}, inside${i});
#end
  }
  let slope = row_sum(thread, products) / f32(p.column_count);
#if is_centred
  let offset = row_sum(thread, sums) / f32(p.column_count);
#else
  let offset = 0.0;
#end
  let factor = opaque(moments.scale * opaque(0.25 / row_gain()));

  for (var column = row.first; row.is_real && column < p.column_count; column += row.round) {
#for i in held
    let column${i} = column + ${i} * row.spacing;
    if (column${i} < p.column_count) {
      let at = at_column(row, column${i});
      let y = normalised(packet${i}(row, column), moments);
      var result = (gradient_at(at) - offset - y * slope) * factor;
  #if has_addend
      result += load4_addend(at.addend);
  #end
      store4_y(at.y, left_from(column${i}), result);
    }
#end
  }
}
