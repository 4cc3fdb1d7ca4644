// The sequences of `ir::CachedAttention`, and their places in the paged KV cache. Tokens are numbered
// as in the whole problem, of which a step has `p.token_count` from `p.first_token`. The padding after
// the last sequence counts as one more. Scalar 1 is the window.

struct Sequence {
  number: u32,
  /// Its new tokens.
  start: u32,
  end: u32,
  /// How many tokens it had before those.
  length: u32,
  /// False for the padding too. Then nothing is written or attended to.
  fits: bool,
}

fn start_of(number: u32) -> u32 {
#if has_starts
  let start = bitcast<u32>(load_starts(along_boundary(number).starts));
  return select(min(start, p.tokens), p.tokens, number > p.sequence_count);
#else
  return min(number, p.tokens);
#end
}

fn sequence_at(number: u32) -> Sequence {
  let start = start_of(number);
  let end = max(start, start_of(number + 1));
  let length = bitcast<u32>(load_lengths(along_sequence(number).lengths));
  let fits = (number < p.sequence_count) & (length <= p.capacity) & (end - start <= p.capacity - length);
  return Sequence(number, start, end, length, fits);
}

/// The nearest of this step's tokens, or their end, counted from their first.
fn in_step(token: u32) -> u32 { return min(token - min(token, p.first_token), p.token_count); }

/// Where a sequence's tiles start, if a token has `rows` rows and a tile has `tile_rows`. With one
/// `spare` tile for each sequence, no tile has rows of two, and yet no prefix sum is needed.
fn first_tile_of(number: u32, rows: u32, tile_rows: u32, spare: u32) -> u32 {
  return in_step(start_of(number)) * rows / tile_rows + spare * number;
}

fn sequence_of_tile(tile: u32, rows: u32, tile_rows: u32, spare: u32) -> Sequence {
  var low = 0u;
  for (var high = p.sequence_count; low < high;) {
    let middle = (low + high + 1) / 2;
    if (first_tile_of(middle, rows, tile_rows, spare) <= tile) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return sequence_at(low);
}

/// `token` is counted within this step, as in the next function.
fn sequence_of(token: u32) -> Sequence {
#if has_starts
  return sequence_of_tile(token, 1, 1, 0);
#else
  return sequence_at(p.first_token + token);
#end
}

fn position_of(sequence: Sequence, token: u32) -> u32 {
  return sequence.length + p.first_token + token - sequence.start;
}

/// The first key in the window of the token at `position`.
fn window_start(position: u32) -> u32 { return position + 1 - min(position + 1, p.scalar1); }

fn page_at(sequence: Sequence, entry: u32) -> u32 {
  return bitcast<u32>(load_page_table(along_sequence(sequence.number).page_table + along_entry(entry).page_table));
}

fn slot_in(page: u32, position: u32) -> Offsets {
  return plus(along_page(page), along_slot(position & ((1u << p.page_bits) - 1)));
}

/// Where a position lies in the caches. The 16 from a multiple of 16 are in one page.
fn slot_of(sequence: Sequence, position: u32) -> Offsets {
  return slot_in(page_at(sequence, position >> p.page_bits), position);
}
