// The second half: moves each entry after all those with a lower digit, and all the earlier ones
// with its own. In each round a thread takes one entry, and marks a bit in its digit's set. Its rank
// is then the number of bits below, whatever order the threads ran in.
#include "sort_range.wgsl"
#let words = threads / 32

var<workgroup> sets: array<array<atomic<u32>, ${threads}>, ${words}>;
/// For each digit: first its count over the whole row, and then where the next such entry goes.
var<workgroup> places: array<u32, ${threads}>;

/// How many of the threads below `end` have this digit.
fn count_below(digit: u32, end: u32) -> u32 {
  var count = 0u;
#for word in words
  count += countOneBits(extractBits(atomicLoad(&sets[${word}][digit]), 0u,
                                    min(end - min(end, ${32 * word}u), 32u)));
#end
  return count;
}

fn run(group: u32, thread: u32) {
  let range = range_of(group);
  var next = range.row * p.length;
  var total = 0u;
  for (var other = range.row * p.blocks; other < (range.row + 1) * p.blocks; other++) {
    let count = load_counts(other * ${threads} + thread);
    total += count;
    next += select(0u, count, other < group);
  }
  places[thread] = total;
  workgroupBarrier();
  for (var lower = 0u; lower < thread; lower++) {
    next += places[lower];
  }

  for (var first = range.begin; first < range.end; first += ${threads}) {
    workgroupBarrier();
    places[thread] = next;
#for word in words
    atomicStore(&sets[${word}][thread], 0u);
#end
    workgroupBarrier();
    // Entries past the end come last, so they change no rank.
    let entry = first + thread;
    let key = load_keys(entry);
    let digit = (key >> p.shift) % ${threads};
    atomicOr(&sets[thread / 32][digit], 1u << (thread % 32));
    workgroupBarrier();
    if (entry < range.end) {
      let place = places[digit] + count_below(digit, thread);
      store_sorted_keys(place, key);
      store_sorted_values(place, load_values(entry));
    }
    next += count_below(thread, ${threads}u);
  }
}
