// Attention of one token to a paged KV cache, where the time goes on reading that once. A workgroup
// takes the `heads` query heads of one KV head through one part of the keys, a tile at a time.
//
// Four neighbouring threads share each key, and leave their sums in workgroup memory. Then the threads
// regroup as teams of `value_lanes`, which each take `team_keys` values with an online softmax of
// their own. So a tile needs no reduction, and the teams are combined once, at the end.
#let tile_keys = threads / 4
#let teams = threads / value_lanes
#let team_keys = tile_keys / teams
#let key_packets = (dim + 15) / 16
#let quads = (heads + 3) / 4
#include "key_ranges.wgsl"
#include "attention_result.wgsl"
#if appends_token
  #include "attention_new_token.wgsl"
#end

var<workgroup> queries: array<array<array<vec4f, 4>, ${key_packets}>, ${heads}>;
/// A vector for each thread and each four heads.
var<workgroup> exchange: array<array<array<array<vec4f, 4>, ${team_keys}>, ${teams}>, ${quads}>;

fn put(quad: u32, thread: u32, value: vec4f) {
  exchange[quad][thread / ${value_lanes}][thread / 4 % ${team_keys}][thread % 4] = value;
}

/// What one thread of a team has put.
fn taken(quad: u32, team: u32, lane: u32) -> vec4f { return exchange[quad][team][lane / 4][lane % 4]; }

/// Zeros for the elements of the packet at `column` that lie past the head.
fn within_head(packet: vec4f, column: u32) -> vec4f {
#if dim % 16 == 0
  return packet;
#else
  return select(vec4f(), packet, vec4u(0, 1, 2, 3) + column < vec4u(${dim}));
#end
}

fn run(group: u32, thread: u32) {
  let head = group % p.head_count;
  let part = group / p.head_count % p.part_count;
  let token = group / p.head_count / p.part_count;
  let origin = plus(along_token(token), plus(along_head(head), along_part(part)));
  let sequence = sequence_of(token);
  let keys = keys_of(sequence, token, token, part);
  let team = thread / ${value_lanes};
  let lane = thread % ${value_lanes};

#for round in (4 * key_packets * heads + threads - 1) / threads
  {
    let member = (thread + ${round * threads}) / ${4 * key_packets};
    let packet = (thread + ${round * threads}) % ${4 * key_packets};
    if (member < ${heads}) {
#if has_rotation
      let q = rotated(head * ${heads} + member, 4 * packet);
#else
      let q = load4_q(origin.q + along_member(member).q + along_dim(4 * packet).q);
#end
      queries[member][packet / 4][packet % 4] = within_head(q, 4 * packet);
    }
  }
#end
#if appends_token
  append_token(group, thread, head, sequence, keys);
#end

#for g in quads
  var row_maxima${g} = vec4f(minus_infinity());
  var totals${g} = vec4f();
#end
#for h in heads
  var sum${h} = vec4f();
#end
  for (var key = keys.first; key < keys.end; key += ${tile_keys}) {
    // Past the end, threads read the last keys again, which costs no traffic.
    let k_at = origin.k + slot_of(sequence, min(key + thread / 4, keys.end - 1)).k;
#for i in key_packets
    let column${i} = ${16 * i} + thread % 4 * 4;
    let k${i} = within_head(load4_k(k_at + along_dim(column${i}).k), column${i});
#end
    let own = key + team * ${team_keys};
    let v_at = origin.v + along_dim(4 * lane).v +
               slot_of(sequence, min(own, (keys.end - 1) & ~${team_keys - 1}u)).v;
#for j in team_keys
    let is_live${j} = (own + ${j} >= keys.live) & (own + ${j} < keys.end);
    let v${j} = select(vec4f(), load4_v(v_at + along_slot(${j}).v), is_live${j});
#end
    workgroupBarrier();

#for g in quads
    var products${g} = vec4f();
#end
#for h in heads
    var product${h} = vec4f();
  #for i in key_packets
    product${h} = fma(queries[${h}][${i}][thread % 4], k${i}, product${h});
  #end
    products${h / 4}[${h % 4}] = dot(product${h}, vec4f(1));
#end
#for g in quads
    put(${g}, thread, products${g});
#end
    workgroupBarrier();

#for g in quads
    let earlier${g} = row_maxima${g};
  #for j in team_keys
    let dot${g}_${j} = (taken(${g}, team, ${4 * j}) + taken(${g}, team, ${4 * j + 1})) +
                       (taken(${g}, team, ${4 * j + 2}) + taken(${g}, team, ${4 * j + 3}));
    let score${g}_${j} = select(vec4f(minus_infinity()), dot${g}_${j} * bitcast<f32>(p.scalar0), is_live${j});
    row_maxima${g} = max(row_maxima${g}, score${g}_${j});
  #end
    let reference${g} = reference_of(row_maxima${g});
    let fade${g} = weights_of(earlier${g}, reference${g});
    totals${g} *= fade${g};
  #for j in team_keys
    let weight${g}_${j} = weights_of(score${g}_${j}, reference${g});
    totals${g} += weight${g}_${j};
  #end
#end
#for h in heads
    sum${h} *= fade${h / 4}[${h % 4}];
  #for j in team_keys
    sum${h} = fma(vec4f(weight${h / 4}_${j}[${h % 4}]), v${j}, sum${h});
  #end
#end
  }

  // Every team learns the maxima and the totals of all.
  workgroupBarrier();
#for g in quads
  put(${g}, thread, select(totals${g}, row_maxima${g}, lane == 0));
#end
  workgroupBarrier();
#for g in quads
  var greatest${g} = row_maxima${g};
  #for other in teams
  greatest${g} = max(greatest${g}, taken(${g}, ${other}, 0));
  #end
  let common${g} = reference_of(greatest${g});
  totals${g} = vec4f();
  #for other in teams
  totals${g} = fma(taken(${g}, ${other}, 1), weights_of(taken(${g}, ${other}, 0), common${g}), totals${g});
  #end
  let share${g} = weights_of(row_maxima${g}, common${g});
#end

#for h in heads
  workgroupBarrier();
  put(0, thread, sum${h} * share${h / 4}[${h % 4}]);
  workgroupBarrier();
  if ((team == ${h % teams}) & (4 * lane < ${dim})) {
    var sums = vec4f();
  #for other in teams
    sums += taken(0, ${other}, lane);
  #end
    store_result(plus(origin, plus(along_member(${h}), along_dim(4 * lane))), 4 * lane, ${dim}, sums,
                 greatest${h / 4}[${h % 4}], totals${h / 4}[${h % 4}]);
  }
#end
}
