// Unpacks the rows of a quantized matrix, or those that indices name. As in gather.wgsl, the weights
// may then be only a window on the matrix.
#include "elements.wgsl"
#include "quantized.wgsl"
#if index_words > 0
  #include "indices.wgsl"
#end

fn visit(at: Offsets, count: u32) {
#if index_words > 0
  let index = load_index(at);
  if (index.y != 0 || index.x >= p.scalar0) {
    if (p.first_picked == 0) {
      report_fault(${indexer}, index, p.scalar0);
      store4_output0(at.output0, count, vec4f());
    }
    return;
  }
  let row = index.x - p.first_picked;
  if (row >= p.picked_count) {
    return;
  }
#else
  let row = load4_row_number(at.row_number).x;
#end
  let column = load4_column_number(at.column_number).x;
  store4_output0(at.output0, count, load4_unpacked(row / 16, row % 16, column));
}
