// A workgroup computes tile_rows x tile_columns of one product over one part of the depth, and each
// thread rows x columns of that, in registers. Every thread loads too: the next tiles travel to
// registers during the multiply, and on to workgroup memory after it. With two `stages` of that
// memory a round takes one barrier, and otherwise two. Any strides and float dtypes will do.
#let row_lanes = tile_rows / rows
#let column_lanes = tile_columns / columns
#include "apply.wgsl"
#include "tile.wgsl" name = "a_tile", outer = tile_rows, lanes = row_lanes
#include "tile.wgsl" name = "b_tile", outer = tile_columns, lanes = column_lanes
#let depth_axis = "depth"
// Halves are widened after the multiply, which would otherwise wait for their loads.
#if a.unit == "packet" && b.unit == "packet" && a.bytes == 2 && b.bytes == 2
  #let block_type = "array<vec2u, 4>"
#end
#include "tile_loader.wgsl" name = "a", tile = "a_tile", outer = tile_rows, outer_axis = "row"
#let has_own_fetch = b.unit == "position"
#include "tile_loader.wgsl" name = "b", tile = "b_tile", outer = tile_columns, outer_axis = "column"
#let left_blocks = tile_rows * depth / 16
#let right_blocks = tile_columns * depth / 16
#include "tile_prefetch.wgsl" left = "a", right = "b"

/// Tiles go down bands of this height, so that those at work together share their operands in cache.
const band = 8u;

/// The first row and column of a tile.
fn corner_of(tile: u32) -> vec2u {
  let top = tile / (band * p.tiles_across) * band;
  let within = tile - top * p.tiles_across;
  let height = min(band, p.tiles_down - top);
  return vec2u((top + within % height) * ${tile_rows}, within / height * ${tile_columns});
}

fn finish(origin: Offsets, row: u32, column: u32, sums: vec4f) {
  if ((row < p.row_count) & (column < p.column_count)) {
    apply(plus(origin, plus(along_row(row), along_column(column))), p.column_count - column, sums);
  }
}

fn run(group: u32, thread: u32) {
  let tiles = p.tiles_down * p.tiles_across;
  let corner = corner_of(group % tiles);
  let part = group / tiles % p.part_count;
  let origin = plus(along_batch(group / tiles / p.part_count), along_part(part));
  let lane = lanes_of(thread);

  let first = part * p.part_depth;
  let lines = min(p.part_depth, p.depth_count - first);
  var a = origin.a + along_row(corner.x).a + along_depth(first).a;
  var b = origin.b + along_column(corner.y).b + along_depth(first).b;

  // The last tiles go first, since only they can be ragged: the loop then has no edge to mind.
  let last = (lines - 1) / ${depth} * ${depth};
  let ragged = fetch_tiles(thread, a + along_depth(last).a, b + along_depth(last).b);
  store_tiles(thread, 0, ragged, true, lines - last);
  workgroupBarrier();

#include "mainloop_prologue.wgsl"
  for (var line = 0u; line <= last; line += ${depth}) {
    let next = fetch_tiles(thread, a, b);
    a += along_depth(${depth}).a;
    b += along_depth(${depth}).b;
#include "mainloop_step.wgsl"
  }

  let own = corner + 4 * lane;
#for i in rows
  #for j in columns / 4
  finish(origin, own.x + ${i / 4 * 4 * row_lanes + i % 4}, own.y + ${4 * j * column_lanes},
         sum${i}_${j});
  #end
#end
}
