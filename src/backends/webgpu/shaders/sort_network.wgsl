// A bitonic network in workgroup memory, which holds one row of `size` entries or several. Every
// comparator puts the lesser entry first.
#include "sort_keys.wgsl"

var<workgroup> entries: array<Entry, ${held}>;

fn candidate(row: u32, number: u32) -> Entry {
  if (row >= p.row_count || number >= p.candidates) {
    return padding;
  }
#if has_winners
  let winner = load_winners((row * p.kept_count + number % p.kept_count) * ${1 + key_words});
  let slot = winner % p.upper_length + number / p.kept_count * p.upper_length;
  if (slot >= p.length) {
    return padding;
  }
  return entry_at(row, slot);
#else
  return entry_at(row, number);
#end
}

fn run(group: u32, thread: u32) {
  let first_row = group * (${held}u / p.size);
  for (var at = thread; at < ${held}; at += ${threads}) {
    entries[at] = candidate(first_row + at / p.size, at % p.size);
  }
  workgroupBarrier();

  for (var width = 2u; width <= p.size; width *= 2) {
    for (var distance = width / 2; distance > 0; distance /= 2) {
      // A merge begins by comparing one sorted half with the mirror image of the other.
      let mask = select(distance, width - 1, 2 * distance == width);
      for (var pair = thread; pair < ${held / 2}; pair += ${threads}) {
        let low = 2 * pair - (pair & (distance - 1));
        let a = entries[low];
        let b = entries[low ^ mask];
        if (precedes(b, a)) {
          entries[low] = b;
          entries[low ^ mask] = a;
        }
      }
      workgroupBarrier();
    }
  }

  for (var at = thread; at < ${held}; at += ${threads}) {
    let row = first_row + at / p.size;
    let rank = at % p.size;
    if (row < p.row_count && rank < p.kept_count) {
#if has_result
      store_entry(row * p.kept_count + rank, entries[at]);
#else
      store_element(row, rank, entries[at].x);
#end
    }
  }
}
