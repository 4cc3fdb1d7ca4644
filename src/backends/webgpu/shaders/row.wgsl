// A team walks one row in rounds, in each of which a member takes `held` packets. If the row
// `is_resident`, one round covers it, and it is read once, into registers. Otherwise each pass
// reads it again. The file that includes this defines `fetch(at)`, and writes each pass as:
//
//   for (var column = row.first; column < p.column_count; column += row.round) {
//     for each i: packetI(row, column), which lies at column + i * row.spacing
//   }
#include "team.wgsl"

struct Row {
  origin: Offsets,
  /// False for the spare teams of the last workgroup, which repeat the last row.
  is_real: bool,
  first: u32,
  spacing: u32,
  round: u32,
}

fn at_column(row: Row, column: u32) -> Offsets {
  // A member past the end repeats the last packet, which costs no traffic and no branch.
  return plus(row.origin, along_column(min(column, (p.column_count - 1) & ~3u)));
}

/// How many elements of the row lie at or after `column`.
fn left_from(column: u32) -> u32 { return p.column_count - min(column, p.column_count); }

#for i in held
  #if is_resident
var<private> resident${i}: vec4f;
fn packet${i}(row: Row, column: u32) -> vec4f { return resident${i}; }
  #else
fn packet${i}(row: Row, column: u32) -> vec4f {
  return fetch(at_column(row, column + ${i} * row.spacing));
}
  #end
#end

fn begin_row(group: u32, thread: u32) -> Row {
  let teammate = team_position(group, thread);
  let origin = along_row(min(teammate.team, p.row_count - 1));
  let spacing = 4 * teammate.members;
  let row = Row(origin, teammate.team < p.row_count, 4 * teammate.member, spacing, ${held} * spacing);
#if is_resident
  #for i in held
  resident${i} = fetch(at_column(row, row.first + ${i} * spacing));
  #end
#end
  return row;
}

#include "team_reduce.wgsl" name = "team_sum", type = "f32", formula = "a + b"

fn sum_of_four(sums: vec4f) -> f32 { return (sums.x + sums.y) + (sums.z + sums.w); }

fn row_sum(thread: u32, sums: vec4f) -> f32 { return team_sum(thread, sum_of_four(sums)); }
