// GEMM whose b is quantized, and is unpacked on its way to workgroup memory. The operand b has no
// memory: its offsets count the columns of the weights' tiles, one tile after another.
#include "quantized.wgsl"
#include "gemm.wgsl"

fn fetch_b(corner: u32, block: u32) -> mat4x4f {
  let place = 4 * place_of_b(block);
  let tile = place.y / 16;
  let row = place.y % 16;
  let column = corner + place.x;
  return mat4x4f(load4_unpacked(tile, row, column), load4_unpacked(tile, row + 1, column),
                 load4_unpacked(tile, row + 2, column), load4_unpacked(tile, row + 3, column));
}
