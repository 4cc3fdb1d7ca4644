// The product of few rows with quantized weights, where the time goes on reading those once. A
// workgroup takes `rows` rows of a and `tiles` tiles of the weights, over one part of the depth. Each
// 32 of its threads read whole blocks, `unroll` of each tile at a time, in the order in which they
// lie. A thread so has one group of two rows of each, and scales its sums once for 16 weights.
#include "apply.wgsl"
#include "quantized.wgsl"
#let stride = 4 * threads
#let members = threads / 8
#let results = rows * tiles * 16

/// The sums of each member, which is the eight threads that have the same groups.
var<workgroup> exchange: array<array<f32, ${results}>, ${members}>;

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
  let tile = group / p.strips % p.tiles_across * ${tiles};
  let part = group / p.strips / p.tiles_across;
  let origin = plus(along_part(part), along_row(row));
  let lane = thread % 32;
  let member = thread / 32 * 4 + thread % 4;

  // Set s is the lower or the upper eight rows of tile s / 2.
#for i in rows
  #for s in 2 * tiles
  var sum${i}_${s} = 0.0;
  #end
#end
  let first = part * p.part_depth;
  let end = min(first + p.part_depth, p.depth_count);
  for (var line = first + 32 * member; line < end; line += ${unroll * stride}) {
#for u in unroll
  #for t in tiles
    let group${u}_${t} = load_group(block_at(tile + ${t}, min(line + ${u * stride}, end - 1)), lane);
  #end
#end
#for u in unroll
  #for half in 2
    {
    #for i in rows
      let a${i} = origin.a + along_row(${i}).a + along_depth(line + ${u * stride + 16 * half}).a;
      #for w in 4
      let x${i}_${w} = load4_a(a${i} + along_depth(${4 * w}).a);
      #end
      #if has_offsets
      let total${i} = dot((x${i}_0 + x${i}_1) + (x${i}_2 + x${i}_3), vec4f(1));
      #end
    #end
    #for s in 2 * tiles
      #let own = "group${u}_${s / 2}"
      let scaling${s} = scaling_of(${own}.scales[${s % 2}], ${half});
      #for w in 4
      let codes${s}_${w} = centred(
          codes_of(${own}.low[${half}][${w}], ${own}.high[${half}][${w}], ${4 * half + w}, ${s % 2}),
          scaling${s}.zero_point);
      #end
      #for i in rows
      var dot${i}_${s} = 0.0;
        #for w in 4
      dot${i}_${s} = add_dot(dot${i}_${s}, x${i}_${w}, codes${s}_${w});
        #end
      dot${i}_${s} *= scaling${s}.scale;
        #if has_offsets
      dot${i}_${s} = fma(total${i}, scaling${s}.offset, dot${i}_${s});
        #end
      sum${i}_${s} += select(0, dot${i}_${s}, line + ${u * stride} < end);
      #end
    #end
    }
  #end
#end
  }

#for i in rows
  #for s in 2 * tiles
  exchange[member][${16 * tiles * i + 8 * s} + lane / 4] = sum${i}_${s};
  #end
#end
  workgroupBarrier();
  if (thread < ${results}) {
    var sum = 0.0;
#for other in members
    sum += exchange[${other}][thread];
#end
    exchange[0][thread] = sum;
  }
  workgroupBarrier();

  let at = 4 * thread;
  let below = at / ${16 * tiles};
  let column = 16 * tile + at % ${16 * tiles};
  if ((at < ${results}) & (row + below < p.row_count) & (column < p.column_count)) {
    apply(plus(origin, plus(along_row(below), along_column(column))), p.column_count - column,
          vec4f(exchange[0][at], exchange[0][at + 1], exchange[0][at + 2], exchange[0][at + 3]));
  }
}
