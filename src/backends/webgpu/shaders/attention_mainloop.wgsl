// Statements that take the queries through the keys from `first` to `end`, and `finish` them. The file
// that includes this defines that function, `scores_of`, and the corners of the three operands' tiles.
// Each product fetches its next lines before it multiplies, and after its last, the next tile's first.
var next_q = fetch_ahead_q(thread, q_corner(origin, corner, 0));
var next_k = fetch_ahead_k(thread, k_corner(origin, first, 0));
var next_v = fetch_ahead_v(thread, v_corner(origin, first, 0));
for (var key = first; key < end; key += ${tile_keys}) {
#for i in rows
  var score${i}_0 = vec4f();
#end
  for (var dim = 0u; dim < p.dim_count; dim += ${depth}) {
    store_ahead_q(thread, next_q, p.dim_count - dim);
    store_ahead_k(thread, next_k, p.dim_count - dim);
    workgroupBarrier();
    let next = select(vec2u(key + ${tile_keys}, 0), vec2u(key, dim + ${depth}), dim + ${depth} < p.dim_count);
    next_q = fetch_ahead_q(thread, q_corner(origin, corner, next.y));
    next_k = fetch_ahead_k(thread, k_corner(origin, next.x, next.y));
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
    store_ahead_v(thread, next_v, end - key - line);
    workgroupBarrier();
    next_v = fetch_ahead_v(thread, v_corner(origin, key + line + ${(v + 1) / value_tiles * depth},
                                            ${(v + 1) % value_tiles * tile_keys}));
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
