// A norm's scale, from the squares of its row divided by four. Those may overflow, so the squares of
// the shrunken row are summed beside them. A second pass for only the rows that need it would put
// barriers in a branch.

fn shrinking() -> f32 { return opaque(0x1p-80f); }

/// `totals` has the two sums.
fn norm_scale(totals: vec2f, count: f32, epsilon: f32) -> f32 {
  return select(inverseSqrt(totals.x / count + epsilon / 16),
                inverseSqrt(totals.y / count) * shrinking(), totals.y > 0x1p-40f);
}
