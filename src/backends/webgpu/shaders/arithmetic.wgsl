// The operations of an expression that are exact, or rounded once.

fn negate_f32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ sign_bit); }
fn abs_f32(x: f32) -> f32 { return bitcast<f32>(magnitude_bits(x)); }
fn negate_i32(x: i32) -> i32 { return bitcast<i32>(0 - bitcast<u32>(x)); }
fn abs_i32(x: i32) -> i32 { return select(x, negate_i32(x), x < 0); }

fn to_i32(x: f32) -> i32 {
  // The built-in conversion stops at the greatest f32 below the limit.
  return select(select(i32(x), 0x7fffffff, x >= 2147483648.0), 0, is_nan(x));
}

// Compilers turn x - x into 0, and (x + 1) - x into 1.
fn add_f32(a: f32, b: f32) -> f32 { return opaque(a + b); }
fn subtract_f32(a: f32, b: f32) -> f32 { return opaque(a - opaque(b)); }

/// A GPU multiplies by the reciprocal, which must not be subnormal.
fn divide(a: f32, b: f32) -> f32 {
  let scale = select(1.0, 0.25, magnitude_bits(b) > 0x7e000000u);
  return opaque(a * scale) / opaque(b * scale);
}

fn are_ordered(a: f32, b: f32) -> bool {
  return max(magnitude_bits(a), magnitude_bits(b)) <= infinity_bits;
}

fn equal_f32(a: f32, b: f32) -> bool { return are_ordered(a, b) & (rank_of(a) == rank_of(b)); }
fn less_f32(a: f32, b: f32) -> bool { return are_ordered(a, b) & (rank_of(a) < rank_of(b)); }
fn less_equal_f32(a: f32, b: f32) -> bool { return are_ordered(a, b) & (rank_of(a) <= rank_of(b)); }

// NaN wins.
fn maximum_f32(a: f32, b: f32) -> f32 { return select(b, a, is_nan(a) | less_f32(b, a)); }
fn minimum_f32(a: f32, b: f32) -> f32 { return select(b, a, is_nan(a) | less_f32(a, b)); }
