// Sums the runs of entries that have one key: the threads at a run's start take a packet each.
//
// So that a long run is not left to those few threads, a tree of partial sums lies over the entries.
// A node of level l covers 16^l of them, and is worked out only if they lie in one run. A step
// either works out the nodes of `p.level`, or `finishes`, with that as the top level.
#let fan_bits = 4
#let fan = 1 << fan_bits

/// The number of a level's first node.
fn start_of(level: u32) -> u32 {
  var start = 0u;
  for (var lower = 1u; lower < level; lower++) {
    start += p.keys_count >> (lower * ${fan_bits});
  }
  return start;
}

/// The sum of a level's nodes from `begin` up to `end`. Those of level 0 are the entries' rows.
fn sum_of(at: Offsets, level: u32, begin: u32, end: u32) -> vec4f {
  var sums = vec4f();
  if (level == 0) {
    for (var entry = begin; entry < end; entry++) {
      sums += load4_source(at.source + along_row(load_values(entry)).source);
    }
  } else {
    let start = start_of(level);
    for (var node = begin; node < end; node++) {
      sums += load4_tree(at.tree + along_node(start + node).tree);
    }
  }
  return sums;
}

#if finishes
fn holds(entry: u32, key: u32) -> bool { return entry < p.keys_count && load_keys(entry) == key; }

/// Gallops, and then bisects.
fn end_of_run(start: u32, key: u32) -> u32 {
  var inside = start;
  var step = 1u;
  for (; holds(inside + step, key); step *= 2) {
    inside += step;
  }
  for (step /= 2; step > 0; step /= 2) {
    inside += select(0u, step, holds(inside + step, key));
  }
  return inside + 1;
}

fn visit(start: u32, column: u32) {
  let key = load_keys(start);
  let picked = key & ((1u << p.index_bits) - 1);
  if (picked == p.picked_count || holds(start - 1, key)) {
    return;
  }
  let at = plus(along_batch(key >> p.index_bits), plus(along_picked(picked), along_column(column)));

  // Takes the ragged ends of the range at each level, and leaves the middle to the next.
  var begin = start;
  var end = end_of_run(start, key);
  var level = 0u;
  var sums = vec4f();
  for (; level < p.level && (begin + ${fan - 1}) / ${fan} < end / ${fan}; level++) {
    let low = (begin + ${fan - 1}) / ${fan};
    let high = end / ${fan};
    sums += sum_of(at, level, begin, low * ${fan}) + sum_of(at, level, high * ${fan}, end);
    begin = low;
    end = high;
  }
  sums += sum_of(at, level, begin, end);
  #if has_addend
  sums += load4_addend(at.addend);
  #end
  store4_output(at.output, p.column_count - column, sums);
}
#else
fn visit(node: u32, column: u32) {
  let shift = p.level * ${fan_bits};
  let key = load_keys(node << shift);
  if (load_keys(((node + 1) << shift) - 1) == key) {
    let at = plus(along_batch(key >> p.index_bits), along_column(column));
    store4_tree(at.tree + along_node(start_of(p.level) + node).tree, p.column_count - column,
                sum_of(at, p.level - 1, node * ${fan}, (node + 1) * ${fan}));
  }
}
#end

fn run(group: u32, thread: u32) {
  let number = group * ${threads} + thread;
  let packets = packets_in(p.column_count);
  if (number / packets < p.items) {
    visit(number / packets, number % packets * 4);
  }
}
