// The arithmetic of an online softmax, in which a row may have seen no key yet, or never see one.

/// What to measure scores from: their peak, unless all are hidden.
fn level_of(peaks: vec4f) -> vec4f {
  return select(peaks, vec4f(), bitcast<vec4u>(peaks) == vec4u(sign_bit | infinity_bits));
}

fn weights_of(scores: vec4f, level: vec4f) -> vec4f { return exp2((scores - level) * log2_e); }

#if has_statistics
  #include "functions.wgsl"

/// A row's r and l, as `ir::Attention` describes them.
fn store_statistics(at: Offsets, peak: f32, total: f32) {
  store_level(at.level, level_of(vec4f(peak)).x);
  store_log_total(at.log_total, select(logarithm(total), infinity(), magnitude_bits(total) == 0));
}
#end

/// A row without a key gives zeros.
fn averaged(sums: vec4f, total: f32) -> vec4f {
  return select(sums / total, vec4f(), magnitude_bits(total) == 0);
}
