// The gradient of a norm's input. With y the normalised row and g its gradient, it is
// (g - mean(g) - y mean(g y)) scale, where RMS norm lacks the second term.
#include "moments.wgsl"

fn fetch(at: Offsets) -> vec4f { return load4_x(at.x); }

fn gradient_at(at: Offsets) -> vec4f {
#if has_weight
  return load4_gradient(at.gradient) * load4_weight(at.weight);
#else
  return load4_gradient(at.gradient);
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
    let y${i} = (packet${i}(row, column) - moments.mean) * moments.scale;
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

  for (var column = row.first; row.is_real && column < p.column_count; column += row.round) {
#for i in held
    let column${i} = column + ${i} * row.spacing;
    if (column${i} < p.column_count) {
      let at = at_column(row, column${i});
      let y = (packet${i}(row, column) - moments.mean) * moments.scale;
      var result = (gradient_at(at) - offset - y * slope) * moments.scale;
  #if has_addend
      result += load4_addend(at.addend);
  #end
      store4_y(at.y, left_from(column${i}), result);
    }
#end
  }
}
