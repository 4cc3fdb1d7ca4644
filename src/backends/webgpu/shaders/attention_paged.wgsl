// Attention to a paged KV cache, on the tiles of attention_tiles.wgsl. A workgroup's queries are of one
// sequence and one KV head. Each token gives `heads` of them, so that a key is read once for its group.
//
// Long work takes several steps, each of which goes on from the partial results of the one before.
#let row_lanes = tile_queries / rows
#let tile_keys = 4 * column_lanes
#let has_dropout = 0
#let has_own_fetch = 1
#let corner_type = "vec3u"
#include "attention_tiles.wgsl"
#include "key_ranges.wgsl"

var<private> sequence: Sequence;
var<private> keys: KeyRange;
/// Of the sequence's tokens in this step.
var<private> first_token: u32;
var<private> query_count: u32;

fn along_key(key: u32) -> Offsets { return slot_of(sequence, key); }

fn along_query(query: u32) -> Offsets {
  return plus(along_token(first_token + query / ${heads}), along_member(query % ${heads}));
}

// A corner is the offset of a head, then a query or a key, then a column.
fn q_corner(origin: Offsets, query: u32, dim: u32) -> vec3u { return vec3u(origin.q, query, dim); }
fn k_corner(origin: Offsets, key: u32, dim: u32) -> vec3u { return vec3u(origin.k, key, dim); }
fn v_corner(origin: Offsets, key: u32, dim: u32) -> vec3u { return vec3u(origin.v, key, dim); }

fn fetch_q(corner: vec3u, block: u32) -> mat4x4f {
  let place = corner.yz + 4 * place_of_q(block).yx;
  var packets: mat4x4f;
#for i in 4
  packets[${i}] = load4_q(corner.x + along_query(place.x + ${i}).q + along_dim(place.y).q);
#end
  return packets;
}

fn fetch_k(corner: vec3u, block: u32) -> mat4x4f {
  let place = corner.yz + 4 * place_of_k(block).yx;
  let at = corner.x + along_key(place.x).k + along_dim(place.y).k;
  var packets: mat4x4f;
#for i in 4
  packets[${i}] = load4_k(at + along_slot(${i}).k);
#end
  return packets;
}

fn fetch_v(corner: vec3u, block: u32) -> mat4x4f {
  let place = corner.yz + 4 * place_of_v(block);
  let at = corner.x + along_key(place.x).v + along_dim(place.y).v;
  var packets: mat4x4f;
#for i in 4
  packets[${i}] = select(vec4f(), load4_v(at + along_slot(${i}).v),
                         place.x + ${i} >= keys.live);
#end
  return packets;
}

/// Scales and masks one query's products with four keys. It sees no key from `end` on.
fn scores_of(products: vec4f, origin: Offsets, query: u32, key: u32, end: u32) -> vec4f {
  let each = key + vec4u(0, 1, 2, 3);
  // That of a later key wraps around, and so is past any window.
  let ages = position_of(sequence, first_token + query / ${heads}) - each;
  let are_seen = (ages < vec4u(p.scalar1)) & (each < vec4u(end));
  return select(vec4f(minus_infinity()), products * bitcast<f32>(p.scalar0), are_seen);
}

fn finish(origin: Offsets, query: u32, value: u32, sums: vec4f, row_max: f32, total: f32) {
  if ((query < query_count) & (value < p.dim_count)) {
    let at = plus(origin, plus(along_query(query), along_dim(value)));
    store_result(at, value, p.dim_count, sums, row_max, total);
  }
}

fn run(group: u32, thread: u32) {
  // A sequence's last queries take longest, so they start first.
  let tile = p.query_tiles - 1 - group / p.head_count / p.part_count;
  let part = group / p.head_count % p.part_count;
  let origin = plus(along_head(group % p.head_count), along_part(part));
  sequence = sequence_of_tile(tile, ${heads}, ${tile_queries}, 1);
  first_token = in_step(sequence.start);
  query_count = (in_step(sequence.end) - first_token) * ${heads};
  let corner = (tile - first_tile_of(sequence.number, ${heads}, ${tile_queries}, 1)) * ${tile_queries};
  if (corner >= query_count) {
    return;
  }
  let last = min(corner + ${tile_queries}, query_count) - 1;
  keys = keys_of(sequence, first_token + corner / ${heads}, first_token + last / ${heads}, part);
  let first = keys.first;
  let end = keys.end;

#include "attention_prologue.wgsl"
#if resumes
  if (first >= end) {
    return;
  }
  #for i in rows
  let at${i} = plus(origin, plus(along_query(query${i / 4} + ${i % 4}), along_dim(4 * lane.y)));
  row_maxima${i / 4}[${i % 4}] = load_row_max(at${i}.row_max);
  totals${i / 4}[${i % 4}] = select(0, load_total(at${i}.total), lane.y == 0);
    #for v in value_tiles
  sum${v}_${i}_0 = load4_partial(at${i}.partial + along_dim(${v * tile_keys}).partial);
    #end
  #end
  storageBarrier();
#end
#include "attention_mainloop.wgsl"
}
