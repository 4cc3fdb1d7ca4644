// Attention, on the tiles of attention_tiles.wgsl. A workgroup's queries are of one head.
#let row_lanes = tile_queries / rows
#let tile_keys = 4 * column_lanes
#include "attention_tiles.wgsl"
#if has_dropout
  #include "dropout.wgsl"
  #include "dropout_seeds.wgsl"
#end

fn q_corner(origin: Offsets, query: u32, dim: u32) -> u32 {
  return origin.q + along_query(query).q + along_dim(dim).q;
}

fn k_corner(origin: Offsets, key: u32, dim: u32) -> u32 {
  return origin.k + along_key(key).k + along_dim(dim).k;
}

fn v_corner(origin: Offsets, key: u32, value: u32) -> u32 {
  return origin.v + along_key(key).v + along_value(value).v;
}

/// Scales and masks one query's products with four keys. It sees no key from `end` on.
fn scores_of(products: vec4f, origin: Offsets, query: u32, key: u32, end: u32) -> vec4f {
  var scores = products * bitcast<f32>(p.scalar0);
  let seen = min(i32(query) + bitcast<i32>(p.diagonal) + 1, i32(end));
  var are_seen = vec4i(0, 1, 2, 3) < vec4i(seen - i32(key));
#if mask_kind != "none"
  let mask = load4_mask(origin.mask + along_query(query).mask + along_key(key).mask);
  #if mask_kind == "bool"
  are_seen &= mask != vec4i();
  #else
  scores += mask;
  #end
#end
  return select(vec4f(minus_infinity()), scores, are_seen);
}

fn finish(origin: Offsets, query: u32, value: u32, sums: vec4f, row_max: f32, total: f32) {
  if ((query < p.query_count) & (value < p.value_count)) {
    let at = plus(origin, plus(along_query(query), along_value(value)));
    store_result(at, value, p.value_count, sums, row_max, total);
  }
}

fn run(group: u32, thread: u32) {
  // Under a causal mask the last queries take longest, so they start first.
  let corner = (p.query_tiles - 1 - group % p.query_tiles) * ${tile_queries};
  let part = group / p.query_tiles % p.part_count;
  let origin = plus(along_batch(group / p.query_tiles / p.part_count), along_part(part));
  let first = part * p.part_keys;
  let reach = max(i32(corner + ${tile_queries}) + bitcast<i32>(p.diagonal), 0);
  let end = min(min(first + p.part_keys, p.key_count), u32(reach));

#include "attention_prologue.wgsl"
#if has_dropout
  #for g in rows / 4
  let seeds${g} = seeds_of(plus(origin, along_query(query${g})));
  #end
#end
#include "attention_mainloop.wgsl"
}
