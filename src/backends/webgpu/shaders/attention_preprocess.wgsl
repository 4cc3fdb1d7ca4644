// Gathers what attention's gradient needs of each query into one packet: the bits of its r and l,
// of the dot product of its result with that result's gradient, and of its seed for dropout.
#include "row.wgsl"
#if has_dropout
  #include "dropout_seeds.wgsl"
#end

fn fetch(at: Offsets) -> vec4f { return load4_y(at.y) * load4_gradient(at.gradient); }

fn run(group: u32, thread: u32) {
  let row = begin_row(group, thread);
  var sums = vec4f();
#for i in held
  sums += select(vec4f(), packet${i}(row, row.first),
                 first_of_four(left_from(row.first + ${i} * row.spacing)));
#end
  let delta = row_sum(thread, sums);
  if (row.is_real && row.first == 0) {
    let at = row.origin;
    var terms = bitcast<vec4u>(vec4f(load_reference(at.reference), load_log_total(at.log_total), delta, 0));
#if has_dropout
    terms.w = seeds_of(at).x;
#end
    store4_terms(at.terms, 4, terms);
  }
}
