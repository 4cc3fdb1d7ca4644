// Carries operand `name` into `tile`, in blocks of four by four. A block is four packets along
// whichever axis the operand is contiguous in, and is transposed in registers if that is the depth.
// Past the outer edge it holds anything at all, which only reaches results that are not stored.
// To carry one operand into a second tile, set `alias`, which ends the names of these functions.
// Where strides do not lead to a block, set `has_own_fetch`, and define `fetch_NAME(corner, block)`,
// whose corner is a `corner_type`. With another `block_type`, a block stays words until it is stored.
#let is_transposed = ${name}.along == depth_axis

/// The slab and the packet of a block. Neighbouring threads are neighbours in memory.
fn place_of_${name}${alias}(block: u32) -> vec2u {
#if is_transposed
  return vec2u(block % ${depth / 4}, block / ${depth / 4});
#else
  return vec2u(block / ${outer / 4}, block % ${outer / 4});
#end
}

#if !has_own_fetch
fn fetch_${name}${alias}(corner: u32, block: u32) -> ${block_type} {
  let place = 4 * place_of_${name}${alias}(block);
  let at = corner + along_${depth_axis}(place.x).${name} + along_${outer_axis}(place.y).${name};
#if is_transposed
  let pitch = along_${outer_axis}(1).${name};
#else
  let pitch = along_${depth_axis}(1).${name};
#end
#if block_type == "mat4x4f"
  #let load = "load4_${name}"
#else
  #let load = "load_words_${name}"
#end
  return ${block_type}(${load}(at), ${load}(at + pitch), ${load}(at + 2 * pitch), ${load}(at + 3 * pitch));
}
#end

/// If the tile `is_ragged`, its lines from `lines` on become zeros.
fn store_tile_${name}${alias}(stage: u32, block: u32, fetched: ${block_type}, is_ragged: bool,
                              lines: u32) {
  let place = place_of_${name}${alias}(block);
#if block_type == "mat4x4f"
  var values = fetched;
#else
  var values = mat4x4f(decode4_${name}(fetched[0]), decode4_${name}(fetched[1]),
                       decode4_${name}(fetched[2]), decode4_${name}(fetched[3]));
#end
#if is_transposed
  values = transpose(values);
#end
#for line in 4
  values[${line}] = select(values[${line}], vec4f(), is_ragged & (4 * place.x + ${line} >= lines));
#end
  put_${tile}(stage, place.x, place.y, values);
}
