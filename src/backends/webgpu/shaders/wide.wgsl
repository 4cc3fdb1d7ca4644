// Unsigned integers of 64 bits, which WGSL lacks, as two words.

/// A 64-bit integer, low word first.
alias Wide = vec2u;

/// Gives zero from 64 on.
fn shifted_left(x: Wide, by: u32) -> Wide {
  let bits = by % 32;
  let near = Wide(x.x << bits, (x.y << bits) | ((x.x >> 1) >> (31 - bits)));
  return select(select(near, Wide(0, near.x), by >= 32), Wide(), by >= 64);
}

fn shifted_right(x: Wide, by: u32) -> Wide {
  let bits = by % 32;
  let near = Wide((x.x >> bits) | ((x.y << 1) << (31 - bits)), x.y >> bits);
  return select(select(near, Wide(near.y, 0), by >= 32), Wide(), by >= 64);
}

/// x * 2^by, truncated.
fn shifted(x: Wide, by: i32) -> Wide {
  return select(shifted_left(x, u32(by)), shifted_right(x, u32(-by)), by < 0);
}

fn sum_of(a: Wide, b: Wide) -> Wide { return Wide(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }
fn negated(x: Wide) -> Wide { return sum_of(~x, Wide(1, 0)); }
fn is_zero(x: Wide) -> bool { return (x.x | x.y) == 0; }
fn low_bits(count: u32) -> Wide { return ~shifted_left(~Wide(), count); }

fn bit_length(x: Wide) -> i32 {
  return i32(select(64 - countLeadingZeros(x.y), 32 - countLeadingZeros(x.x), x.y == 0));
}

/// x * 2^by, to nearest even.
fn rounded(x: Wide, by: i32) -> Wide {
  let kept = shifted(x, by);
  let half = u32(-by - 1);
  let has_half = (by < 0) & ((shifted_right(x, half).x & 1) != 0);
  let has_more = !is_zero(x & low_bits(half));
  return sum_of(kept, Wide(u32(has_half & (has_more | ((kept.x & 1) != 0))), 0));
}
