// The product of few rows with a matrix whose columns are contiguous, as a linear layer's are. The time
// goes on reading that once, so it is bound as words, and each load takes 16 bytes. A workgroup has
// `rows` rows of a and `packets` packets of columns, and its threads share out the depth. In a round,
// a thread first asks for `unroll` loads of each column, and only then multiplies.
#let chunk = 16 / weight_bytes
#let sum_count = rows * packets + has_norm
#include "workgroup_sums.wgsl"
#include "gemv_fusion.wgsl"

/// Packet `i` of the weights in one load.
fn weights_in(words: vec4u, i: u32) -> vec4f {
  let two = select(words.xy, words.zw, i == 1);
#if weight_dtype == "float16"
  return vec4f(unpack2x16float(two.x), unpack2x16float(two.y));
#elif weight_dtype == "bfloat16"
  return bitcast<vec4f>((two.xxyy << vec4u(16, 0, 16, 0)) & vec4u(0xffff0000u));
#else
  return bitcast<vec4f>(words);
#end
}

fn run(group: u32, thread: u32) {
  let column = group % p.tiles_across * ${4 * (packets - is_gated)};
  let origin = plus(along_batch(group / p.tiles_across), along_column(column));

#for i in rows
  #for j in packets
  var sum${i}_${j} = vec4f();
  #end
#end
  for (var first = 0u; first < p.depth_count; first += ${unroll * threads * chunk}) {
    // Past the end, the last weights are read again, which costs no traffic.
#for u in unroll
    let line${u} = first + (${u * threads} + thread) * ${chunk};
    let word${u} = min(line${u}, p.depth_count - ${chunk}) / ${chunk} * 4;
  #for c in 4 * packets
    #if is_gated && c >= 4
    let words${u}_${c} = load4_second_b(origin.second_b + along_column(${c - 4}).second_b + word${u});
    #else
    let words${u}_${c} = load4_b(origin.b + along_column(${c}).b + word${u});
    #end
  #end
#end
#for u in unroll
    {
      let is_live = line${u} < p.depth_count;
  #for i in rows
    #for h in chunk / 4
      let x${i}_${h} = load_activations(
          plus(origin, plus(along_row(${i}), along_depth(line${u} + ${4 * h}))), is_live);
    #end
  #end
  #for j in packets
    #for h in chunk / 4
      let block${j}_${h} = transpose(mat4x4f(
          weights_in(words${u}_${4 * j}, ${h}), weights_in(words${u}_${4 * j + 1}, ${h}),
          weights_in(words${u}_${4 * j + 2}, ${h}), weights_in(words${u}_${4 * j + 3}, ${h})));
    #end
    #for i in rows
      var next${i}_${j} = sum${i}_${j};
      #for line in chunk
      next${i}_${j} = fma(block${j}_${line / 4}[${line % 4}], vec4f(x${i}_${line / 4}[${line % 4}]), next${i}_${j});
      #end
      sum${i}_${j} = select(sum${i}_${j}, next${i}_${j}, is_live);
    #end
  #end
    }
#end
  }

#for i in rows
  #for j in packets
  put_term(${i * packets + j}, thread, sum${i}_${j});
  #end
#end
#if has_norm
  put_term(${sum_count - 1}, thread, squares);
#end
  workgroupBarrier();
  add_terms(thread);
  workgroupBarrier();

#if is_gated
  if (thread == 0) {
    finish(origin, p.column_count - column, total_of(0), total_of(1));
  }
#else
  let row = thread / ${packets};
  let within = 4 * (thread % ${packets});
  if ((row < p.row_count) & (column + within < p.column_count)) {
    finish(plus(origin, plus(along_row(row), along_column(within))), p.column_count - column - within,
           total_of(thread), vec4f());
  }
#end
}
