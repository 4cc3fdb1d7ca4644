// The arithmetic of an online softmax, in which a row may have seen no key yet, or never see one.

/// What to measure scores from: their maximum, unless all are hidden.
fn reference_of(row_maxima: vec4f) -> vec4f {
  return select(row_maxima, vec4f(), bitcast<vec4u>(row_maxima) == vec4u(sign_bit | infinity_bits));
}

fn weights_of(scores: vec4f, reference: vec4f) -> vec4f { return exp2((scores - reference) * log2_e); }

#if has_statistics
  #include "functions.wgsl"

/// A row's r and l, as `ir::Attention` describes them.
fn store_statistics(at: Offsets, row_max: f32, total: f32) {
  store_reference(at.reference, reference_of(vec4f(row_max)).x);
  store_log_total(at.log_total, select(logarithm(total), infinity(), magnitude_bits(total) == 0));
}
#end

/// A row without a key gives zeros.
fn softmax_finalize(sums: vec4f, total: f32) -> vec4f {
  return select(sums / total, vec4f(), magnitude_bits(total) == 0);
}
