// The product of few rows with quantized weights, where the time goes on reading those once. A
// workgroup takes `rows` rows of a and one or two `tiles` of the weights, over one part of the depth.
// In a round, each 32 threads read `unroll` whole blocks of each tile, in the order in which they lie,
// and pass those blocks' columns of a to one another through workgroup memory. A thread has one group
// of two rows of each block, and scales its sums once for 16 weights.
//
// A gated product has one row, and a tile of each half.
#let sum_count = 1
#if has_norm
  #include "workgroup_sums.wgsl"
#end
#include "gemv_fusion.wgsl"
#include "quantized.wgsl"
#let stride = 4 * threads
#let warps = threads / 32

/// For each block, the 8 packets of its 4 groups of a. At the end it passes on the sums.
var<workgroup> staged: array<array<array<array<array<vec4f, 4>, 8>, ${warps}>, ${unroll}>, ${rows}>;

/// A lane's share of a block, as `codes_of` and `scaling_of` take it.
struct Group {
  low: array<vec4u, 2>,
  high: array<vec4u, 2>,
  scales: array<vec2u, 2>,
}

fn load_group(block: u32, lane: u32) -> Group {
  var group: Group;
  let codes = block + 4 * lane;
  group.low = array(load4_weights(codes), load4_weights(codes + 128));
#if bits == 8
  group.high = array(load4_weights(codes + 256), load4_weights(codes + 384));
#elif bits == 6
  let high = load4_weights(codes + 256);
  group.high = array(high.xxyy, high.zzww);
#elif bits == 5
  let high = block + 256 + 2 * lane;
  group.high = array(vec4u(load_weights(high)), vec4u(load_weights(high + 1)));
#end
  group.scales = array(load_scales(block, lane, 0), load_scales(block, lane, 1));
  return group;
}

fn add_dot(sum: f32, x: vec4f, y: vec4f) -> f32 {
  return fma(x.w, y.w, fma(x.z, y.z, fma(x.y, y.y, fma(x.x, y.x, sum))));
}

fn run(group: u32, thread: u32) {
  let row = group % p.strips * ${rows};
  let tile = group / p.strips % p.tiles_across * ${tiles - is_gated};
#if is_gated
  let tile_pitch = p.column_count / 16;
#else
  let tile_pitch = 1u;
#end
  let part = group / p.strips / p.tiles_across;
  let origin = plus(along_part(part), along_row(row));
  let warp = thread / 32;
  let lane = thread % 32;

  // Element s is for the lower or the upper eight rows of tile s / 2.
#for i in rows
  var sums${i} = vec4f();
#end
  let first = part * p.part_depth;
  let end = min(first + p.part_depth, p.depth_count);
  for (var line = first; line < end; line += ${unroll * stride}) {
    // Past the end, a is zero and the last block is read again, which costs no traffic.
#for u in unroll
    let line${u} = line + ${u * stride} + 128 * warp;
  #for t in tiles
    let group${u}_${t} = load_group(block_at(tile + ${t} * tile_pitch, min(line${u}, end - 1)), lane);
  #end
#end
#for u in unroll
    let column${u} = line${u} + lane % 4 * 32 + lane / 4 * 4;
  #for i in rows
    let a${i}_${u} = load_activations(plus(origin, plus(along_row(${i}), along_depth(column${u}))),
                                      column${u} < end);
  #end
#end
#for u in unroll
  #for i in rows
    staged[${i}][${u}][warp][lane / 4][lane % 4] = a${i}_${u};
  #end
#end
    workgroupBarrier();

#for u in unroll
  #for half in 2
    {
    #for i in rows
      #for w in 4
      let x${i}_${w} = staged[${i}][${u}][warp][${4 * half + w}][lane % 4];
      #end
      #if has_offsets
      let total${i} = dot((x${i}_0 + x${i}_1) + (x${i}_2 + x${i}_3), vec4f(1));
      #end
    #end
    #for s in 2 * tiles
      #let own = "group${u}_${s / 2}"
      let scaling${s} = scaling_of(${own}.scales[${s % 2}], ${half});
      #for w in 4
      let codes${s}_${w} = codes_of(${own}.low[${half}][${w}], ${own}.high[${half}][${w}],
                                    ${4 * half + w}, ${s % 2}, scaling${s}.zero_point);
      #end
      #for i in rows
      var dot${i}_${s} = 0.0;
        #for w in 4
      dot${i}_${s} = add_dot(dot${i}_${s}, x${i}_${w}, codes${s}_${w});
        #end
      sums${i}[${s}] = fma(dot${i}_${s}, scaling${s}.scale, sums${i}[${s}]);
        #if has_offsets
      sums${i}[${s}] = fma(total${i}, scaling${s}.offset, sums${i}[${s}]);
        #end
      #end
    #end
    }
  #end
#end
    workgroupBarrier();
  }

#for i in rows
  staged[${i}][0][warp][lane / 4][lane % 4] = sums${i};
#end
#if has_norm
  put_term(0, thread, squares);
#end
  workgroupBarrier();
#if has_norm
  add_terms(thread);
#end
  if (thread < ${8 * rows}) {
    var sums = vec4f();
#for other in warps
    let four${other} = staged[thread / 8][0][${other}][thread % 8];
    sums += (four${other}[0] + four${other}[1]) + (four${other}[2] + four${other}[3]);
#end
    staged[thread / 8][0][0][thread % 8][0] = sums;
  }
  workgroupBarrier();

  let below = thread / ${4 * (tiles - is_gated)};
  let within = 4 * (thread % ${4 * (tiles - is_gated)});
  let column = 16 * tile + within;
  if ((below < ${rows}) & (row + below < p.row_count) & (column < p.column_count)) {
    var sums: array<vec4f, 2>;
#for half in 1 + is_gated
  #for j in 4
    sums[${half}][${j}] = staged[below][0][0][within % 8 + ${j}][0][within / 8 + ${2 * half}];
  #end
#end
    finish(plus(origin, plus(along_row(below), along_column(column))), p.column_count - column,
           sums[0], sums[1]);
  }
}
