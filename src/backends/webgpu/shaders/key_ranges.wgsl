// Split-KV of the keys that are live, whose number only the device knows.
#include "sequences.wgsl"

/// The keys from `first` to `end`. Those before `live` may hold anything.
struct KeyRange {
  first: u32,
  live: u32,
  end: u32,
}

/// One part of the keys that some tokens attend to. A step passes over `p.skipped_keys`, and shares
/// out at most `p.step_keys` evenly, in whole tiles. The first starts at a multiple of 16.
fn keys_of(sequence: Sequence, first_token: u32, last_token: u32, part: u32) -> KeyRange {
  if (!sequence.fits) {
    return KeyRange();
  }
  let live = window_start(position_of(sequence, first_token));
  let end = min(position_of(sequence, last_token) + 1, p.capacity);
  let first = min(live / 16 * 16 + p.skipped_keys, end);
  let count = min(end - first, p.step_keys);
  let tiles = (count + ${tile_keys - 1}) / ${tile_keys};
  let share = (tiles + p.part_count - 1) / p.part_count * ${tile_keys};
  return KeyRange(first + part * share, live, first + min(count, (part + 1) * share));
}
