// GEMV, and GEMM for few rows, where the time goes on reading b once. A team shares out one part of the depth of
// `rows` rows and four columns, straight from memory, and then adds up. Its members are neighbours
// if b runs along the depth, and otherwise neighbouring teams are.
#include "apply.wgsl"
#include "team_reduce.wgsl" name = "team_sum", type = "vec4f", formula = "a + b"

/// Four lines of the depth by four columns, with zeros from line `lines` on.
fn block_of_b(at: u32, lines: u32) -> mat4x4f {
#if b.along == "depth"
  let pitch = along_column(1).b;
#else
  let pitch = along_depth(1).b;
#end
  var block = mat4x4f(load4_b(at), load4_b(at + pitch), load4_b(at + 2 * pitch),
                      load4_b(at + 3 * pitch));
#if b.along == "depth"
  block = transpose(block);
#end
#for line in 4
  block[${line}] = select(vec4f(), block[${line}], ${line} < lines);
#end
  return block;
}

fn run(group: u32, thread: u32) {
  let teammate = team_position(group, thread);
  let packets = packets_in(p.column_count);
  let column = 4 * (teammate.team % packets);
  let strip = teammate.team / packets;
  let row = strip % p.strips * ${rows};
  let part = strip / p.strips % p.part_count;
  let batch = strip / p.strips / p.part_count;
  let origin = plus(plus(along_batch(batch), along_part(part)),
                    plus(along_row(row), along_column(column)));

#for i in rows
  var sum${i} = vec4f();
#end
  let first = part * p.part_depth;
  let end = select(0u, min(first + p.part_depth, p.depth_count), batch < p.batch_count);
  for (var line = first + 4 * teammate.member; line < end; line += 4 * teammate.members) {
    let at = plus(origin, along_depth(line));
    let b = block_of_b(at.b, end - line);
#for i in rows
    sum${i} += b * select(vec4f(), load4_a(at.a + along_row(${i}).a), first_of_four(end - line));
#end
  }

#for i in rows
  sum${i} = team_sum(thread, sum${i});
#end
  if (teammate.member != 0 || batch >= p.batch_count) {
    return;
  }
#for i in rows
  if (row + ${i} < p.row_count) {
    apply(plus(origin, along_row(${i})), p.column_count - column, sum${i});
  }
#end
}
