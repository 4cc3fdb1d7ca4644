// Attention's gradients, from weights that are worked out again. A workgroup owns a tile of the
// `own` axis, queries or keys, and streams the `other` past it, 4 * column_lanes at a time. So each
// gradient is summed by one thread, in order. A thread holds the scores of `rows` of its own for
// four others, and those rows' gradients for four of every 4 * column_lanes columns.
//
// All the products are GEMM's, fed `depth` lines at a time as in attention.wgsl: two that give the
// scores and the weights' gradients, then one for each output.
#let owns_keys = own == "key"
#let row_lanes = tile_own / rows
#let tile_other = 4 * column_lanes
#let stages = 1
#include "lanes.wgsl"
#include "tile.wgsl" name = "own_tile", outer = tile_own, lanes = row_lanes
#include "tile.wgsl" name = "other_tile", outer = tile_other, lanes = column_lanes
#include "tile.wgsl" name = "factors", outer = tile_own, lanes = row_lanes, depth = tile_other
#if has_dropout
  #include "dropout.wgsl"
#end

// A product's name says which axis it sums over. The scores' gradients make a gradient that has the
// columns "dim", and the weights make one that has the columns "value".
#if owns_keys
  #let dim.own = "k"
  #let dim.other = "q"
  #let value.own = "v"
  #let value.other = "gradient"
  #let outputs = "dim value"
#else
  #let dim.own = "q"
  #let dim.other = "k"
  #let value.own = "gradient"
  #let value.other = "v"
  #let outputs = "dim"
#end

#for axis in "dim value"
  #let depth_axis = axis
  #let first_thread = 0
  #include "tile_copy.wgsl" name = ${axis}.own, tile = "own_tile", outer = tile_own, outer_axis = own
  #let first_thread = threads / 2
  #let tile = "other_tile"
  #include "tile_copy.wgsl" name = ${axis}.other, outer = tile_other, outer_axis = other
#end
#for axis in outputs
  #let alias = "_rows"
  #let first_thread = 0
  #let tile = "other_tile"
  #let depth_axis = other
  #include "tile_copy.wgsl" name = ${axis}.other, outer = tile_other, outer_axis = axis
#end

/// What attention_preprocess.wgsl gathered, for four scores.
struct Terms {
  references: vec4f,
  log_totals: vec4f,
  deltas: vec4f,
  seeds: vec4u,
}

/// For the queries from `query` on, `step` apart.
fn terms_of(origin: Offsets, query: u32, step: u32) -> Terms {
#for i in 4
  let terms${i} = load4_terms(origin.terms + along_query(query + ${i} * step).terms);
#end
#for i in 4
  let row${i} = vec4u(terms0[${i}], terms1[${i}], terms2[${i}], terms3[${i}]);
#end
  return Terms(bitcast<vec4f>(row0), bitcast<vec4f>(row1), bitcast<vec4f>(row2), row3);
}

/// Turns the products of one of the own with four others into their weights after dropout, and
/// those weights' gradients into the products' gradients.
fn factors_of(products: vec4f, gradients: vec4f, terms: Terms, origin: Offsets, own: u32,
              other: u32) -> mat2x4f {
  let others = other + vec4u(0, 1, 2, 3);
#if owns_keys
  let queries = others;
  let keys = vec4u(own);
#else
  let queries = vec4u(own);
  let keys = others;
#end
  let scale = bitcast<f32>(p.scalar0);
  var scores = products * scale;
  var are_seen = (others < vec4u(p.${other}_count)) &
                 (vec4i(keys) <= vec4i(queries) + bitcast<i32>(p.diagonal));
#if mask_kind != "none"
  let mask = load4_mask(origin.mask + along_${own}(own).mask + along_${other}(other).mask);
  #if mask_kind == "bool"
  are_seen &= mask != vec4i();
  #else
  scores += mask;
  are_seen &= bitcast<vec4u>(mask) != vec4u(sign_bit | infinity_bits);
  #end
#end
  // A huge mask cancels against the reference, and must not take the total with it.
  let shifted = opaque4(opaque4(scores) - terms.references);
  let weights = exp2((shifted - terms.log_totals) * log2_e);
#if has_dropout
  let kept = dropped(vec4f(1), terms.seeds, keys + p.first_key);
#else
  let kept = vec4f(1);
#end
  // A tiny weight comes last, or scaling it first could flush it to zero.
  let slopes = weights * (scale * (gradients * kept - terms.deltas));
  return mat2x4f(select(vec4f(), weights * kept, are_seen), select(vec4f(), slopes, are_seen));
}

#for axis in outputs
fn finish_${axis}(origin: Offsets, row: u32, column: u32, sums: vec4f) {
  if ((row < p.${own}_count) & (column < p.${axis}_count)) {
    let at = plus(origin, plus(along_${own}(row), along_${axis}(column))).${axis}_output;
    var totals = sums;
    if (p.adds != 0) {
      totals += load4_${axis}_output(at);
    }
    store4_${axis}_output(at, p.${axis}_count - column, totals);
  }
}
#end

fn run(group: u32, thread: u32) {
  let lane = lanes_of(thread);
  let head = group / p.own_tiles;
  // Under a causal mask the first keys and the last queries take longest, so they start first.
#if owns_keys
  let corner = group % p.own_tiles * ${tile_own};
  let base = along_batch(head);
  let members = p.member_count;
  let first = u32(max(i32(corner) - bitcast<i32>(p.diagonal), 0)) & ~3u;
  let end = p.query_count;
#else
  let corner = (p.own_tiles - 1 - group % p.own_tiles) * ${tile_own};
  let base = plus(along_batch(head / p.member_count), along_member(head % p.member_count));
  let members = 1u;
  let first = 0u;
  let end = min(u32(max(i32(corner + ${tile_own}) + bitcast<i32>(p.diagonal), 0)), p.key_count);
#end

#for i in rows
  let row${i} = corner + 4 * (lane.x + ${i / 4 * row_lanes}) + ${i % 4};
  #for axis in outputs
    #for t in ${axis}_tiles
  var ${axis}_sum${t}_${i}_0 = vec4f();
    #end
  #end
#end

  for (var member = 0u; member < members; member++) {
    let origin = plus(base, along_member(member));
    for (var other = first; other < end; other += ${tile_other}) {
      let both = plus(origin, plus(along_${own}(corner), along_${other}(other)));
#for axis in "dim value"
  #for i in rows
      var ${axis}_dot${i}_0 = vec4f();
  #end
      for (var line = 0u; line < p.${axis}_count; line += ${depth}) {
        let at = plus(both, along_${axis}(line));
        stage_${${axis}.own}(thread, at.${${axis}.own}, p.${axis}_count - line);
        stage_${${axis}.other}(thread, at.${${axis}.other}, p.${axis}_count - line);
        workgroupBarrier();
  #let sums = "${axis}_dot"
  #include "multiply.wgsl" left = "own_tile[0]", right = "other_tile[0]", first_slab = 0
        workgroupBarrier();
      }
#end

      let column = other + 4 * lane.y;
#for i in rows
  #if !owns_keys
      let terms${i} = terms_of(origin, row${i}, 0);
  #elif i == 0
      let terms0 = terms_of(origin, column, 1);
  #end
      let pair${i} = factors_of(dim_dot${i}_0, value_dot${i}_0, terms${i * !owns_keys}, origin,
                                row${i}, column);
#end

#for axis in outputs
  #let source = ${axis}.other
  #let which = axis == "dim"
  #for g in rows / 4
      put_factors(0, lane.y, lane.x + ${g * row_lanes}, transpose(mat4x4f(
          pair${4 * g}[${which}], pair${4 * g + 1}[${which}],
          pair${4 * g + 2}[${which}], pair${4 * g + 3}[${which}])));
  #end
      for (var line = 0u; line < min(${tile_other}u, end - other); line += ${depth}) {
        let at = origin.${source} + along_${other}(other + line).${source};
  #for t in ${axis}_tiles
        stage_${source}_rows(thread, at + along_${axis}(${t * tile_other}).${source},
                             end - other - line);
        workgroupBarrier();
    #let sums = "${axis}_sum${t}_"
    #include "multiply.wgsl" left = "factors[0]", right = "other_tile[0]", first_slab = "line / 4"
        workgroupBarrier();
  #end
      }
#end
    }
  }

#for axis in outputs
  #for t in ${axis}_tiles
    #for i in rows
  finish_${axis}(base, row${i}, ${t * tile_other} + 4 * lane.y, ${axis}_sum${t}_${i}_0);
    #end
  #end
#end
}
