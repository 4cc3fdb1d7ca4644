// Attention with an online softmax, after FlashAttention. A workgroup takes tile_queries queries of one head through one
// part of the keys, a tile of 4 * column_lanes keys at a time. A thread holds the scores of `rows`
// queries for four keys, and those queries' results for four of every 4 * column_lanes values.
//
// Both products are GEMM's, fed `depth` lines at a time, so that any head fits 16 KiB: q and k
// along the head, then v along the keys. The weights pass between them through workgroup memory.
#let row_lanes = tile_queries / rows
#let tile_keys = 4 * column_lanes
#let stages = 1
#include "tile.wgsl" name = "q_tile", outer = tile_queries, lanes = row_lanes
#include "tile.wgsl" name = "kv_tile", outer = tile_keys, lanes = column_lanes
#include "tile.wgsl" name = "weights", outer = tile_queries, lanes = row_lanes, depth = tile_keys
#let outer = tile_keys
#let tile = "kv_tile"
#include "tile_loader.wgsl" name = "k", outer_axis = "key", depth_axis = "dim"
#include "tile_copy.wgsl" name = "v", outer_axis = "value", depth_axis = "key", first_thread = 0
#let outer = tile_queries
#include "tile_loader.wgsl" name = "q", tile = "q_tile", outer_axis = "query", depth_axis = "dim"
#let left_blocks = tile_queries * depth / 16
#let right_blocks = tile_keys * depth / 16
#include "tile_prefetch.wgsl" left = "q", right = "k"
#include "online_softmax.wgsl"
#if has_dropout
  #include "dropout.wgsl"
  #include "dropout_seeds.wgsl"
#end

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

fn greatest(x: vec4f) -> f32 { return max(max(x.x, x.y), max(x.z, x.w)); }

fn finish(origin: Offsets, query: u32, value: u32, sums: vec4f, row_max: f32, total: f32) {
  if ((query < p.query_count) & (value < p.value_count)) {
    let at = plus(origin, plus(along_query(query), along_value(value)));
#if is_split
    store4_partial(at.partial, p.value_count - value, sums);
    if (value == 0) {
      store_row_max(at.row_max, row_max);
      store_total(at.total, total);
    }
#else
    store4_y(at.y, p.value_count - value, softmax_finalize(sums, total));
  #if has_statistics
    if (value == 0) {
      store_statistics(at, row_max, total);
    }
  #end
#end
  }
}

fn run(group: u32, thread: u32) {
  // Under a causal mask the last queries take longest, so they start first.
  let corner = (p.query_tiles - 1 - group % p.query_tiles) * ${tile_queries};
  let part = group / p.query_tiles % p.part_count;
  let origin = plus(along_batch(group / p.query_tiles / p.part_count), along_part(part));
  let lane = lanes_of(thread);
  let first = part * p.part_keys;
  let reach = max(i32(corner + ${tile_queries}) + bitcast<i32>(p.diagonal), 0);
  let end = min(min(first + p.part_keys, p.key_count), u32(reach));

  // Each of these is for four queries. A total is only of this thread's keys until the end.
#for g in rows / 4
  let query${g} = corner + 4 * (lane.x + ${g * row_lanes});
  var row_maxima${g} = vec4f(minus_infinity());
  var totals${g} = vec4f();
  #if has_dropout
  let seeds${g} = seeds_of(plus(origin, along_query(query${g})));
  #end
#end
#for v in value_tiles
  #for i in rows
  var sum${v}_${i}_0 = vec4f();
  #end
#end

  for (var key = first; key < end; key += ${tile_keys}) {
#for i in rows
    var score${i}_0 = vec4f();
#end
    for (var dim = 0u; dim < p.dim_count; dim += ${depth}) {
      let at = plus(origin, plus(along_dim(dim), plus(along_query(corner), along_key(key))));
      store_tiles(thread, 0, fetch_tiles(thread, at.q, at.k), true, p.dim_count - dim);
      workgroupBarrier();
#include "multiply.wgsl" left = "q_tile[0]", right = "kv_tile[0]", sums = "score", first_slab = 0
      workgroupBarrier();
    }

    // The threads of a row learn its maximum through the memory that its weights then go to.
#for i in rows
    score${i}_0 = scores_of(score${i}_0, origin, query${i / 4} + ${i % 4}, key + 4 * lane.y, end);
#end
#for g in rows / 4
    weights[0][lane.y].lines[0][${g}][lane.x] = vec4f(
        greatest(score${4 * g}_0), greatest(score${4 * g + 1}_0),
        greatest(score${4 * g + 2}_0), greatest(score${4 * g + 3}_0));
#end
    workgroupBarrier();
#for g in rows / 4
    let earlier${g} = row_maxima${g};
  #for other in column_lanes
    row_maxima${g} = max(row_maxima${g}, weights[0][${other}].lines[0][${g}][lane.x]);
  #end
#end
    workgroupBarrier();

#for g in rows / 4
    {
      let reference = reference_of(row_maxima${g});
      let fade = weights_of(earlier${g}, reference);
      var block = transpose(mat4x4f(
          score${4 * g}_0, score${4 * g + 1}_0, score${4 * g + 2}_0, score${4 * g + 3}_0));
  #for line in 4
      block[${line}] = weights_of(block[${line}], reference);
    #for v in value_tiles
      sum${v}_${4 * g + line}_0 *= fade[${line}];
    #end
  #end
      totals${g} = fma(totals${g}, fade, (block[0] + block[1]) + (block[2] + block[3]));
  #if has_dropout
    #for line in 4
      block[${line}] = dropped(block[${line}], seeds${g}, vec4u(key + 4 * lane.y + ${line}));
    #end
  #end
      put_weights(0, lane.y, lane.x + ${g * row_lanes}, block);
    }
#end

    for (var line = 0u; line < min(${tile_keys}u, end - key); line += ${depth}) {
#for v in value_tiles
      stage_v(thread, origin.v + along_key(key + line).v + along_value(${v * tile_keys}).v,
              end - key - line);
      workgroupBarrier();
  #let sums = "sum${v}_"
  #include "multiply.wgsl" left = "weights[0]", right = "kv_tile[0]", first_slab = "line / 4"
      workgroupBarrier();
#end
    }
  }

#for g in rows / 4
  weights[0][lane.y].lines[0][${g}][lane.x] = totals${g};
#end
  workgroupBarrier();
#for g in rows / 4
  totals${g} = vec4f();
  #for other in column_lanes
  totals${g} += weights[0][${other}].lines[0][${g}][lane.x];
  #end
#end
#for v in value_tiles
  #for i in rows
  finish(origin, query${i / 4} + ${i % 4}, ${v * tile_keys} + 4 * lane.y, sum${v}_${i}_0,
         row_maxima${i / 4}[${i % 4}], totals${i / 4}[${i % 4}]);
  #end
#end
}
