// The second of Sample's two steps: the rounds of ir/sampling.hpp, on a workgroup for each row.
// Thread t serves segments t, t + 256 and so on, but teams weigh them. What a serial search finds,
// thread 0 finds.
#include "random.wgsl"
#include "sample_segments.wgsl"

/// The most segments of a row, and the most tokens of a segment.
const capacity = ${capacity}u;
/// Long sums and searches go over groups of this many, and then within one.
const group_size = 32u;
const digits = 256u;

var<workgroup> maxima: array<i32, capacity>;
/// The segments' masses relative to the largest logit, or the weights of one segment's tokens.
var<workgroup> weights: array<f32, capacity>;
var<workgroup> group_weights: array<f32, capacity / group_size>;
var<workgroup> candidates: array<i32, capacity>;
var<workgroup> candidate_count: atomic<u32>;
var<workgroup> histogram: array<atomic<u32>, digits>;
var<workgroup> group_counts: array<atomic<u32>, digits / group_size>;
var<workgroup> largest_so_far: atomic<i32>;
var<workgroup> message: vec2u;

/// Thread 0's value, which is then known to be uniform.
fn broadcast(thread: u32, value: vec2u) -> vec2u {
  if (thread == 0) {
    message = value;
  }
  return workgroupUniformLoad(&message);
}

/// Sums the first `count` of the weights, which the threads have just written.
fn total_weight(thread: u32, count: u32) -> f32 {
  workgroupBarrier();
  if (thread < capacity / group_size) {
    var sum = 0.0;
    for (var at = thread * group_size; at < min((thread + 1) * group_size, count); at++) {
      sum += weights[at];
    }
    group_weights[thread] = sum;
  }
  workgroupBarrier();
  var total = 0.0;
  for (var group = 0u; thread == 0 && group * group_size < count; group++) {
    total += group_weights[group];
  }
  return bitcast<f32>(broadcast(thread, vec2u(bitcast<u32>(total))).x);
}

/// Where the cumulative weights that `total_weight` summed pass `aim`. That weight is not zero.
fn invert_cumulative_sum(thread: u32, count: u32, aim: f32) -> u32 {
  var chosen = 0u;
  if (thread == 0) {
    var start = 0.0;
    var before = 0.0;
    for (var group = 0u; group * group_size < count && before <= aim; group++) {
      if (group_weights[group] > 0) {
        chosen = group * group_size;
        start = before;
      }
      before += group_weights[group];
    }
    let end = min(chosen + group_size, count);
    for (var at = chosen; at < end && start <= aim; at++) {
      if (weights[at] > 0) {
        chosen = at;
      }
      start += weights[at];
    }
  }
  return broadcast(thread, vec2u(chosen)).x;
}

/// Keys descend as ranks ascend, so the k-th largest rank has the k-th smallest key.
fn flip(bits: u32) -> u32 { return bits ^ ~sign_bit; }

fn count_digit(rank: i32, prefix: u32, shift: u32) {
  let key = flip(bitcast<u32>(rank));
  if (((key ^ prefix) >> shift) < digits) {
    let digit = (key >> shift) % digits;
    atomicAdd(&histogram[digit], 1u);
    atomicAdd(&group_counts[digit / group_size], 1u);
  }
}

/// Lists the logits that reach the floor as candidates, or else counts their digits.
fn scan_row(thread: u32, row: Offsets, floor: i32, lists: bool, prefix: u32, shift: u32) {
  for (var segment = thread; segment < p.segments; segment += ${threads}) {
    if (maxima[segment] < floor) {
      continue;
    }
    for (var column = segment * p.length; column < segment_end(segment); column += 16) {
      var ranks: array<vec4i, 4>;
#for packet in 4
      ranks[${packet}] = load_ranks(row, column + ${4 * packet});
#end
      if (all(max(max(ranks[0], ranks[1]), max(ranks[2], ranks[3])) < vec4i(floor))) {
        continue;
      }
#for i in 16
      let rank${i} = ranks[${i / 4}][${i % 4}];
      if (rank${i} >= floor) {
        if (lists) {
          candidates[atomicAdd(&candidate_count, 1u) % capacity] = rank${i};
        } else {
          count_digit(rank${i}, prefix, shift);
        }
      }
#end
    }
  }
}

/// Radix selection of the k-th largest of `count` candidates. If they overflowed their list, they
/// are read again: the logits that reach the floor.
fn radix_select(thread: u32, row: Offsets, floor: i32, count: u32, k: u32) -> i32 {
  var prefix = 0u;
  var left = k;
  for (var byte = 0u; byte < 4; byte++) {
    let shift = 24 - 8 * byte;
    atomicStore(&histogram[thread], 0u);
    if (thread < digits / group_size) {
      atomicStore(&group_counts[thread], 0u);
    }
    workgroupBarrier();
    if (count > capacity) {
      scan_row(thread, row, floor, false, prefix, shift);
    } else {
      for (var at = thread; at < count; at += ${threads}) {
        count_digit(candidates[at], prefix, shift);
      }
    }
    workgroupBarrier();
    var digit = 0u;
    if (thread == 0) {
      while (digit + group_size < digits && left > atomicLoad(&group_counts[digit / group_size])) {
        left -= atomicLoad(&group_counts[digit / group_size]);
        digit += group_size;
      }
      while (digit + 1 < digits && left > atomicLoad(&histogram[digit])) {
        left -= atomicLoad(&histogram[digit]);
        digit++;
      }
    }
    let found = broadcast(thread, vec2u(digit, left));
    prefix |= found.x << shift;
    left = found.y;
  }
  return bitcast<i32>(flip(prefix));
}

/// The first turn bounds it by the k-th largest of the segments' maxima, which the candidates hold.
/// The loop keeps the shader to one copy of the selection.
fn kth_largest(thread: u32, row: Offsets, k: u32) -> i32 {
  let has_bound = k <= p.segments;
  var floor = -infinite_rank;
  var count = select(capacity + 1, p.segments, has_bound);
  for (var turn = u32(!has_bound); turn < 2; turn++) {
    floor = radix_select(thread, row, floor, count, k);
    if (turn == 0) {
      scan_row(thread, row, floor, true, 0u, 0u);
      workgroupBarrier();
      count = broadcast(thread, vec2u(atomicLoad(&candidate_count))).x;
    }
  }
  return floor;
}

/// Fills the weights with the masses that reach the floor, and returns their total. Those of the
/// summary serve if `is_summarized`.
fn weigh(thread: u32, row: Offsets, largest: i32, floor: i32, scale: f32,
         is_summarized: bool) -> f32 {
  if (!is_summarized) {
    for (var first = 0u; first < p.segments; first += ${threads / members}) {
      let segment = first + thread / ${members};
      var mass = 0.0;
      if (segment < p.segments && maxima[segment] >= floor) {
        mass = share_of_mass(row, segment, thread % ${members}, maxima[segment], floor, scale);
      }
      mass = team_sum(thread, mass);
      if (thread % ${members} == 0) {
        weights[segment] = mass;
      }
    }
    workgroupBarrier();
  }
  for (var segment = thread; segment < p.segments; segment += ${threads}) {
    let mass = select(weights[segment], bitcast<f32>(load_summary(row.summary + 2 * segment + 1)),
                      is_summarized);
    weights[segment] = select(0, mass * weight_of(maxima[segment], largest, scale), maxima[segment] >= floor);
  }
  return total_weight(thread, p.segments);
}

/// Follows `weigh`. `aim` is a part of its total.
fn draw(thread: u32, row: Offsets, floor: i32, scale: f32, aim: f32, token_share: f32) -> u32 {
  let segment = invert_cumulative_sum(thread, p.segments, aim);
  let first = segment * p.length;
  if (4 * thread < p.length) {
    let ranks = load_ranks(row, first + 4 * thread);
#for i in 4
    weights[4 * thread + ${i}] = weight_from(floor, ranks[${i}], maxima[segment], scale);
#end
  }
  let total = total_weight(thread, p.length);
  return first + invert_cumulative_sum(thread, p.length, token_share * total);
}

fn is_valid(setting: f32) -> bool { return !is_nan(setting) && rank_of(setting) >= 0; }

fn sample(thread: u32, row: Offsets) -> i32 {
  if (thread == 0) {
    atomicStore(&largest_so_far, -infinite_rank);
    atomicStore(&candidate_count, 0u);
  }
  workgroupBarrier();
  for (var segment = thread; segment < p.segments; segment += ${threads}) {
    maxima[segment] = load_summary(row.summary + 2 * segment);
    candidates[segment] = maxima[segment];
    atomicMax(&largest_so_far, maxima[segment]);
  }
  let temperature = bitcast<f32>(load_summary(row.summary + 2 * p.segments));
  let top_k = load_top_k(row.top_k);
  let top_p = load_top_p(row.top_p);
  let min_p = load_min_p(row.min_p);
  let seed = vec2i(load_seed(row.seed), load_seed(row.seed + along_half(1).seed));
  let counter = load_counter(row.counter);
  workgroupBarrier();
  let largest = bitcast<i32>(broadcast(thread, vec2u(bitcast<u32>(atomicLoad(&largest_so_far)))).x);
  let are_valid = is_valid(temperature) && top_k >= 0 && is_valid(top_p) && is_valid(min_p);
  if (abs(largest) == infinite_rank || !are_valid) {
    return -1;
  }

  let scale = scale_of(temperature);
  let is_greedy = rank_of(temperature) == 0;
  var floor = least_rank;
  if (is_greedy) {
    floor = largest;
  } else if (top_k > 0 && u32(top_k) < p.column_count) {
    floor = max(floor, kth_largest(thread, row, u32(top_k)));
  }

  // Each turn weighs what is left, judges the last token by that, and draws the next.
  var total = 0.0;
  var token = 0u;
  var passes_min_p = false;
  for (var round = 0u; round < p.column_count + 1; round++) {
    let mass = weigh(thread, row, largest, floor, scale, is_greedy || floor == least_rank);
    if (round == 0) {
      total = mass;
    } else if (passes_min_p && mass < top_p * total) {
      break;
    }
    var shares = vec2f();
    if (!is_greedy) {
#for i in 2
      shares[${i}] = uniform_from(philox(seed.x, seed.y, counter, 2 * round + ${i}, 0u).x);
#end
    }
    token = draw(thread, row, floor, scale, shares.x * mass, shares.y);
    let rank = load_ranks(row, token / 4 * 4)[token % 4];
    passes_min_p = weight_of(rank, largest, scale) >= min_p;
    if (rank == largest || (passes_min_p && top_p >= 1)) {
      break;
    }
    floor = rank + 1;
  }
  return i32(token);
}

fn run(group: u32, thread: u32) {
  let row = along_row(group);
  let token = sample(thread, row);
  if (thread == 0) {
    store_tokens(row.tokens, token);
  }
}
