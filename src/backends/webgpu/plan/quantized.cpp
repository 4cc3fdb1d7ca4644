// Dequantize and QuantizedMatmul. Weights that outgrow a binding are cut between their tiles.
#include "ir/quantized.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "backends/webgpu/plan/fusion.hpp"
#include "backends/webgpu/plan/planning.hpp"
#include "backends/webgpu/plan/tiles.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/indexer.hpp"

namespace tenslet::webgpu {
namespace {

using ir::quantized::Scaling;
using ir::quantized::slice_columns;
using ir::quantized::tile_rows;

/// In the order of the enumeration.
constexpr std::array scaling_names{"symmetric", "offset", "zero_point", "two_level",
                                   "two_level_symmetric"};

/// Up to this many rows, shaders/quantized_gemv.wgsl is faster than tiles. On an H200 they tie
/// at 64.
constexpr std::int64_t max_gemv_rows = 32;
/// The threads that read one block together.
constexpr std::int64_t block_threads = 32;

/// As many of a matrix's tiles as one binding holds.
struct Slab {
  View words;
  ir::quantized::Layout layout;
  std::int64_t slices;
  /// Its rows in the matrix.
  std::int64_t first;
  std::int64_t end;

  void add_to(Space& space) const { space.read("weights", words, {{"word"}}).along = "word"; }

  /// Gives a step what shaders/quantized.wgsl needs.
  void define_in(Step& step) const {
    step.define("bits", layout.bits);
    step.define("scaling", scaling_names[static_cast<std::size_t>(layout.scaling)]);
    step.define("has_offsets",
                layout.scaling == Scaling::offset || layout.scaling == Scaling::two_level);
    step.define("block_words", layout.block_bytes() / 4);
    step.add_parameter("slices", slices);
  }
};

/// For a matrix of `rows` rows.
std::vector<Slab> slabs_of(std::string_view operation, const View& data, WeightFormat format,
                           std::int64_t rows, const Target& target) {
  const std::int64_t tile_words = data.shape[1] * data.shape[2] / 4;
  require_bindable(operation, "16 rows of the weight", 4 * tile_words, target);
  const std::int64_t tiles = data.shape[0];
  const std::int64_t most = target.operand_bytes() / (4 * tile_words);
  const std::int64_t each = ceil_div(tiles, ceil_div(tiles, most));
  std::vector<Slab> slabs;
  for (std::int64_t tile = 0; tile < tiles; tile += each) {
    const std::int64_t end = std::min(tile + each, tiles);
    View words{{.dtype = uint32, .shape = {tiles * tile_words}, .strides = {1}}, data.place};
    narrow(words, 0, tile * tile_words, end * tile_words);
    slabs.push_back({words, ir::quantized::layout_of(format), data.shape[1], tile * tile_rows,
                     std::min(end * tile_rows, rows)});
  }
  return slabs;
}

/// The product with one slab, which gives some of the columns.
Space product_space(const Slab& slab, const Planning& planning) {
  const auto columns_of = [&](View view) {
    narrow(view, 1, slab.first, slab.end);
    return view;
  };
  const View& a = planning.inputs[0];
  Space space;
  space.read("a", a, {{"row"}, {"depth"}});
  for (std::size_t at = 2; at < planning.inputs.size(); ++at) {
    space.read(numbered("input", at - 1), columns_of(planning.inputs[at]), {{"row"}, {"column"}});
  }
  for (std::size_t at = 0; at < planning.outputs.size(); ++at) {
    space.write(numbered("output", at), columns_of(planning.outputs[at]), {{"row"}, {"column"}});
  }
  space.operand("a").along = "depth";
  slab.add_to(space);
  space.add_axis("batch");
  space.add_axis("part");
  return space;
}

/// A configuration of shaders/quantized_gemv.wgsl.
struct Gemv {
  std::int64_t rows;
  std::int64_t tiles;
  std::int64_t unroll;
  std::int64_t threads;

  /// The depth that a workgroup takes in one round.
  std::int64_t round() const { return threads / block_threads * unroll * slice_columns; }
  /// A weight is about a byte to load, two operations to unpack, and two for each row.
  double round_work() const {
    return static_cast<double>(round() * tiles * tile_rows * (7 + 2 * rows));
  }
};

Gemv choose_gemv(const Planning& planning, bool is_gated) {
  const std::int64_t rows = power_of_two(planning.inputs[0].shape[0], 4);
  const std::int64_t slices = planning.inputs[1].shape[1];
  if (planning.target.is_software) return {rows, is_gated ? 2 : 1, 1, block_threads};
  const std::int64_t warps = power_of_two(slices, max_threads / block_threads);
  // For one row on an H200, two blocks at a time were up to 14% faster than four.
  const std::int64_t unroll = rows < 4 && !is_gated && slices > warps ? 2 : 1;
  return {rows, rows > 1 || is_gated ? 2 : 1, unroll, warps * block_threads};
}

ProductMethod by_gemv(const Space& space, const ProductFusion& fusion, const Planning& planning) {
  const Gemv gemv = choose_gemv(planning, fusion.is_gated);
  const std::int64_t rounds = std::min(ceil_div(space.count("depth"), gemv.round()),
                                       max_rounds_of(gemv.round_work(), planning.target));
  const auto add = [=, &planning](const Space& piece) -> Step& {
    const std::int64_t strips = ceil_div(piece.count("row"), gemv.rows);
    const std::int64_t across =
        ceil_div(piece.count("column"), (fusion.is_gated ? 1 : gemv.tiles) * tile_rows);
    Step& step = add_step("quantized_gemv", "quantized_gemv.wgsl", piece, planning);
    step.define("rows", gemv.rows);
    step.define("tiles", gemv.tiles);
    step.define("unroll", gemv.unroll);
    step.add_parameter("strips", strips);
    step.add_parameter("tiles_across", across);
    step.add_parameter("part_depth", rounds * gemv.round());
    step.set_main_loop_work(gemv.round_work() * static_cast<double>(rounds));
    step.set_grid(strips * across * piece.count("part"), gemv.threads,
                  16 * gemv.threads * (gemv.rows * gemv.unroll + (fusion.norm ? 1 : 0)));
    fusion.define_in(step);
    return step;
  };
  return {rounds * gemv.round(), add};
}

/// Adds the operand b of shaders/quantized_gemm.wgsl.
ProductMethod by_unpacked_tiles(Space& space, const Slab& slab, const Planning& planning) {
  View b = positions_in({space.count("depth"), space.count("column")});
  b.strides = {1, slab.slices * slice_columns / tile_rows};
  space.read("b", b, {{"depth"}, {"column"}}).along = "depth";
  orient(space, "a", "row", "depth");
  return by_tiles("quantized_gemm", space, planning);
}

}  // namespace

bool can_fuse(const ir::QuantizedMatmul& /*matmul*/, const Planning& planning, bool is_gated) {
  const View& data = planning.inputs[1];
  const std::int64_t columns = planning.outputs.front().shape[1];
  // Each half is whole tiles, and both lie in one slab.
  const bool has_halves =
      columns % (2 * tile_rows) == 0 && data.extent_bytes() <= planning.target.operand_bytes();
  const Gemv gemv = choose_gemv(planning, is_gated);
  const std::int64_t rounds = max_rounds_of(gemv.round_work(), planning.target);
  return (!is_gated || has_halves) && planning.inputs[0].shape[1] <= rounds * gemv.round();
}

void add_steps(const ir::QuantizedMatmul& matmul, const Planning& planning) {
  add_fused(matmul, {}, planning);
}

void add_fused(const ir::QuantizedMatmul& matmul, const ProductFusion& fusion,
               const Planning& planning) {
  constexpr std::string_view name = "quantized_linear";
  const std::int64_t columns = planning.outputs.front().shape[1];
  for (const Slab& slab :
       slabs_of(name, planning.inputs[1], matmul.format, columns, planning.target)) {
    Space space = product_space(slab, planning);
    fusion.add_to(space);
    const ProductMethod method = space.count("row") <= max_gemv_rows
                                     ? by_gemv(space, fusion, planning)
                                     : by_unpacked_tiles(space, slab, planning);
    const auto add = [&](const Space& piece) -> Step& {
      Step& step = method.add_step(piece);
      slab.define_in(step);
      return step;
    };
    add_matmul(name, space, {{space, {method.part_depth, add, fusion.products()}}}, {"row"},
               matmul.epilogue, planning);
  }
}

void add_steps(const ir::Dequantize& dequantize, const Planning& planning) {
  const bool has_indices = planning.inputs.size() > 1;
  const std::string_view name = has_indices ? "quantized_embedding" : "dequantize_weight";
  const View& data = planning.inputs[0];
  const View& whole = planning.outputs.front();
  const std::int64_t rows = has_indices ? data.shape[0] * tile_rows : whole.shape[0];
  for (const Slab& slab : slabs_of(name, data, dequantize.format, rows, planning.target)) {
    View output = whole;
    if (!has_indices) narrow(output, 0, slab.first, slab.end);
    Space space;
    space.write("output0", output, {{"row"}, {"column"}});
    space.read("column_number", positions_in({output.shape[1]}), {{"column"}});
    const std::int64_t index_words =
        has_indices ? add_words(space, "index", planning.inputs[1], {{"row"}}) : 0;
    if (!has_indices) space.read("row_number", positions_in({output.shape[0]}), {{"row"}});
    slab.add_to(space);

    for_each_piece(name, space, {"row"}, planning, [&](const Space& piece) {
      Step& step = add_element_step("dequantize", "dequantize.wgsl", piece, planning);
      slab.define_in(step);
      step.define("index_words", index_words);
      if (!has_indices) return;
      step.define("indexer", static_cast<std::int64_t>(ir::Indexer::embedding));
      step.add_parameter("first_picked", slab.first);
      step.add_parameter("picked_count", slab.end - slab.first);
      step.add_scalars(1);
      step.add_fault();
    });
  }
}

}  // namespace tenslet::webgpu
