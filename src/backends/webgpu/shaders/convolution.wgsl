// Implicit GEMM: the tiles and the multiply of gemm.wgsl, with im2col loaders. Patches have a row for each
// pixel of the result, and a slot, which is a packet of channels at one tap, for each four columns.
//
// A convolution is the patches of `a` times the weights `b`. With `is_weight_gradient`, it is the
// transposed gradient `a` times the patches of `b`, over one part of the pixels.
#let row_lanes = tile_rows / rows
#let column_lanes = tile_columns / columns
#include "apply.wgsl"
#include "window.wgsl"
#include "tile.wgsl" name = "a_tile", outer = tile_rows, lanes = row_lanes
#include "tile.wgsl" name = "b_tile", outer = tile_columns, lanes = column_lanes
#let left_blocks = tile_rows * depth / 16
#let right_blocks = tile_columns * depth / 16
#include "tile_prefetch.wgsl" left = "a", right = "b"
#let channel = ${image}.along

/// Of the workgroup's product, and the first row and column of its tile.
var<private> origin: Offsets;
var<private> corner: vec2u;

struct Slot {
  tap: vec2u,
  channel: u32,
  /// Of the channels that exist.
  count: u32,
}

fn slot_of(number: u32) -> Slot {
  let packets = packets_in(p.${channel}_count);
  let tap = vec2u(number / packets / p.tap_x_count, number / packets % p.tap_x_count);
  let first = number % packets * 4;
  return Slot(tap, first, select(0u, p.${channel}_count - first, tap.x < p.tap_y_count));
}

fn at_slot(slot: Slot) -> Offsets {
  return plus(plus(origin, along_${channel}(slot.channel)),
              plus(along_tap_y(slot.tap.x), along_tap_x(slot.tap.y)));
}

/// One slot of four pixels, with zeros for whatever does not exist.
fn gather_patches(first_pixel: u32, slot: Slot) -> mat4x4f {
  let start = at_slot(slot).${image};
#for i in 4
  let pixel${i} = pixel_of(first_pixel + ${i}, result_size());
  let place${i} = position_of(pixel${i}.place, slot.tap);
  var packet${i} = vec4f();
  if (all(place${i} < source_size()) && pixel${i}.item < p.item_count) {
    let values = load4_${image}(start + at_source(pixel${i}.item, place${i}).${image});
    packet${i} = select(vec4f(), values, first_of_four(slot.count));
  }
#end
  return mat4x4f(packet0, packet1, packet2, packet3);
}

// A block is four lines of the depth by one packet. Neighbouring threads take neighbouring packets
// of an operand: those are along the depth if its blocks are transposed.
#for name in "a b"
  #let is_transposed = ${name}.along == "channel"
  #let packets = (name == "a") * tile_rows / 4 + (name == "b") * tile_columns / 4

/// The slab and the packet of a block.
fn place_of_${name}(block: u32) -> vec2u {
  #if is_transposed
  return vec2u(block % ${depth / 4}, block / ${depth / 4});
  #else
  return vec2u(block / ${packets}, block % ${packets});
  #end
}

fn store_tile_${name}(stage: u32, block: u32, fetched: mat4x4f, is_ragged: bool, lines: u32) {
  let place = place_of_${name}(block);
  #if is_transposed
  put_${name}_tile(stage, place.x, place.y, transpose(fetched));
  #else
  put_${name}_tile(stage, place.x, place.y, fetched);
  #end
}
#end

#if is_weight_gradient
fn fetch_a(line: u32, block: u32) -> mat4x4f {
  let place = 4 * place_of_a(block);
  let start = origin.a + along_row(corner.x + place.y).a;
  #for i in 4
  let pixel${i} = pixel_of(line + place.x + ${i}, result_size());
  let packet${i} = select(vec4f(), load4_a(start + at_result(pixel${i}.item, pixel${i}.place).a),
                          pixel${i}.item < p.item_count);
  #end
  return mat4x4f(packet0, packet1, packet2, packet3);
}

fn fetch_b(line: u32, block: u32) -> mat4x4f {
  let place = place_of_b(block);
  return gather_patches(line + 4 * place.x, slot_of(corner.y / 4 + place.y));
}

fn finish(row: u32, column: u32, sums: vec4f) {
  let slot = slot_of(column / 4);
  if ((row < p.row_count) & (slot.count > 0)) {
    apply(plus(at_slot(slot), along_row(row)), slot.count, sums);
  }
}
#else
fn fetch_a(line: u32, block: u32) -> mat4x4f {
  let place = place_of_a(block);
  return gather_patches(corner.x + 4 * place.y, slot_of(line / 4 + place.x));
}

fn fetch_b(line: u32, block: u32) -> mat4x4f {
  let place = place_of_b(block);
  let slot = slot_of(line / 4 + place.x);
  let at = at_slot(slot).b + along_column(corner.y + 4 * place.y).b;
  #for i in 4
    #if b.along == "channel"
  let packet${i} = select(vec4f(), load4_b(at + along_column(${i}).b), first_of_four(slot.count));
    #else
  let packet${i} = select(vec4f(), load4_b(at + along_channel(${i}).b), ${i} < slot.count);
    #end
  #end
  return mat4x4f(packet0, packet1, packet2, packet3);
}

fn finish(row: u32, column: u32, sums: vec4f) {
  let pixel = pixel_of(row, result_size());
  if ((pixel.item < p.item_count) & (column < p.column_count)) {
    let at = plus(at_result(pixel.item, pixel.place), along_column(column));
    apply(plus(origin, at), p.column_count - column, sums);
  }
}
#end

fn run(group: u32, thread: u32) {
  let tiles = p.tiles_down * p.tiles_across;
  let part = group / tiles % p.part_count;
  corner = vec2u(group % tiles / p.tiles_across * ${tile_rows},
                 group % p.tiles_across * ${tile_columns});
  origin = plus(along_batch(group / tiles / p.part_count), along_part(part));
  let lane = lanes_of(thread);
  let first = part * p.part_depth;
  let end = min(first + p.part_depth, p.lines);

  store_tiles(thread, 0, fetch_tiles(thread, first, first), false, 0);
  workgroupBarrier();
#include "mainloop_prologue.wgsl"
  for (var line = first; line < end; line += ${depth}) {
    let next = fetch_tiles(thread, line + ${depth}, line + ${depth});
#include "mainloop_step.wgsl"
  }

  let own = corner + 4 * lane;
#for i in rows
  #for j in columns / 4
  finish(own.x + ${i / 4 * 4 * row_lanes + i % 4}, own.y + ${4 * j * column_lanes}, sum${i}_${j});
  #end
#end
}
