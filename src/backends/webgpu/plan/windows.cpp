// Convolution, pooling and their gradients. The pixels that a window reads have the labels
// "source_y" and "source_x", and its own positions "y" and "x". Problems are cut between images,
// and never through one.
#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/common/lowering.hpp"
#include "backends/webgpu/plan/tiles.hpp"
#include "backends/webgpu/plan/windows.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/convolution.hpp"
#include "ir/mean.hpp"

namespace tenslet::webgpu {
namespace {

/// A part of a weight gradient that is shorter than this does not repay adding it up.
constexpr std::int64_t min_part_pixels = 256;

/// A depthwise workgroup loads two packets in each thread for each term.
constexpr double depthwise_round_work = 2 * packet_access_work * max_threads;

/// Tells shaders/window.wgsl about a window.
void describe(Step& step, const ir::Window& window) {
  for (const int axis : {0, 1}) {
    const char name = axis == 0 ? 'y' : 'x';
    step.add_parameter(fmt::format("stride_{}", name), window.stride[axis]);
    step.add_parameter(fmt::format("padding_{}", name), window.padding[axis]);
    step.add_parameter(fmt::format("dilation_{}", name), window.dilation[axis]);
  }
}

std::int64_t pixels_of(const Space& space) {
  return space.count("item") * space.count("y") * space.count("x");
}

/// The columns of the patches, where each tap's channels are padded to whole packets.
std::int64_t patch_length(const Space& space, Label channel) {
  return space.count("tap_y") * space.count("tap_x") * round_up(space.count(channel), 4);
}

/// The sizes of each group's product.
struct Product {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t lines;
  /// How many of the lines one workgroup takes.
  std::int64_t part_depth;
};

Step& add_product(std::string_view name, const Space& piece, const ir::Window& window,
                  const Product& product, const GemmTile& tile, const Planning& planning) {
  Step& step = add_step(fmt::format("{}_{}x{}", name, tile.rows, tile.columns), "convolution.wgsl",
                        piece, planning);
  describe(step, window);
  step.add_parameter("lines", product.lines);
  use_tile(step, tile, piece.count("batch") * piece.count("part"), product.rows, product.columns,
           product.part_depth);
  return step;
}

/// Whether there are several groups, each of one channel and one filter, for
/// shaders/depthwise.wgsl. Its packets lie along the groups, so they have the label "column", and
/// an axis of one has "batch".
bool is_depthwise(const View& weights) {
  const Shape& shape = weights.shape;
  return shape[0] > 1 && shape[3] == 1 && shape[4] == 1 && shape[1] * shape[2] <= max_rounds;
}

/// A thread for each of `tasks` and each packet of channels, which sums `terms` products.
Step& add_depthwise(std::string name, const Space& piece, const ir::Window& window,
                    std::int64_t tasks, std::int64_t terms, const Planning& planning) {
  Step& step = add_step(std::move(name), "depthwise.wgsl", piece, planning);
  describe(step, window);
  step.add_parameter("tasks", tasks);
  step.set_main_loop_work(depthwise_round_work * static_cast<double>(terms));
  step.set_grid(ceil_div(tasks * packets_in(piece.count("column")), max_threads), max_threads);
  return step;
}

/// The pixels in a part of a depthwise weight gradient: enough parts to fill the device, but no
/// more than each has pixels, since one thread then adds them up.
std::int64_t depthwise_part_depth(const Space& space, const Target& target) {
  const std::int64_t pixels = pixels_of(space);
  const std::int64_t threads = patch_length(space, "column") / 4;
  const std::int64_t share = ceil_div(pixels, ceil_div(target.saturating_threads(), threads));
  const auto root = static_cast<std::int64_t>(std::sqrt(static_cast<double>(pixels)));
  return std::min(std::max(share, root), max_rounds_of(depthwise_round_work, target));
}

/// All the views are grouped. `operands` are the epilogue's inputs, then its outputs.
void add_convolution(const View& image, const View& weights, const std::vector<View>& operands,
                     const ir::Window& window, const ir::Expr& epilogue, const Planning& planning) {
  const bool is_direct = is_depthwise(weights);
  const Label group = is_direct ? "column" : "batch";
  const Label filter = is_direct ? "batch" : "column";
  Space space;
  space.read("a", image, {{group}, {"item"}, {"source_y"}, {"source_x"}, {"channel"}});
  space.read("b", weights, {{group}, {"tap_y"}, {"tap_x"}, {filter}, {"channel"}});
  const std::size_t inputs = operands.size() - epilogue.results.size();
  for (std::size_t at = 0; at < operands.size(); ++at) {
    const std::string name =
        at < inputs ? numbered("input", at + 1) : numbered("output", at - inputs);
    space.read(name, operands[at], {{group}, {"item"}, {"y"}, {"x"}, {filter}}).is_written =
        at >= inputs;
  }
  if (is_direct) {
    return for_each_piece(
        "convolution", space, {"item", "column"}, planning, [&](const Space& piece) {
          const std::int64_t taps = piece.count("tap_y") * piece.count("tap_x");
          Step& step = add_depthwise("depthwise", piece, window, pixels_of(piece), taps, planning);
          step.define("is_weight_gradient", 0);
          add_expression(step, epilogue, true);
        });
  }

  space.operand("a").along = "channel";
  orient(space, "b", "column", "channel");
  space.add_axis("part");
  for_each_piece(
      "convolution", space, {"batch", "item", "column"}, planning, [&](const Space& piece) {
        const std::int64_t lines = patch_length(piece, "channel");
        const Product product{pixels_of(piece), piece.count("column"), lines, lines};
        const GemmTile tile =
            best_tile(piece.count("batch"), product.rows, product.columns, planning.target);
        require<UnsupportedError>(
            product.lines <= max_rounds * tile.depth,
            "convolution: a filter of {} elements is past the limit of {} under "
            "WebGPU",
            product.lines, max_rounds * tile.depth);
        Step& step = add_product("convolution", piece, window, product, tile, planning);
        step.define("is_weight_gradient", 0);
        step.define("image", "a");
        add_expression(step, epilogue, true);
      });
}

void add_pool_step(std::string_view task, const Space& space, const ir::Pool& pool,
                   const Planning& planning) {
  const std::int64_t taps = std::int64_t{pool.size[0]} * pool.size[1];
  require<UnsupportedError>(!planning.target.is_software || taps <= max_rounds,
                            "pool: a window of {} taps is past a software adapter's limit of {}",
                            taps, max_rounds);
  for_each_piece("pool", space, {"item", "column"}, planning, [&](const Space& piece) {
    Step& step = add_step(fmt::format("pool_{}", task), "pool.wgsl", piece, planning);
    describe(step, pool.window);
    step.define("task", std::string(task));
    step.define("is_max", pool.kind == ir::Pool::Kind::max);
    step.define("counts_padding", pool.kind == ir::Pool::Kind::padded_mean);
    step.define("is_channels_last", piece.stride(piece.operands.front(), "column") == 1);
    step.add_parameter("taps_y", pool.size[0]);
    step.add_parameter("taps_x", pool.size[1]);
    step.add_parameter("gain", ir::word(ir::mean_gain(std::int64_t{pool.size[0]} * pool.size[1])));
    const std::int64_t pixels =
        task == "gradient" ? piece.count("item") * piece.count("source_y") * piece.count("source_x")
                           : pixels_of(piece);
    const std::int64_t threads = pixels * packets_in(piece.count("column"));
    step.set_main_loop_work(packet_access_work * static_cast<double>(taps) *
                            static_cast<double>(std::min<std::int64_t>(threads, max_threads)));
    step.set_grid(ceil_div(threads, max_threads), max_threads);
  });
}

}  // namespace

void add_steps(const ir::Conv& conv, const Planning& planning) {
  const int groups = conv.filtering.groups;
  const std::vector<View> operands = common::grouped_epilogue_operands(groups, planning);
  add_convolution(ir::grouped_image(planning.inputs[0], groups),
                  ir::grouped_weights(planning.inputs[1], groups), operands, conv.filtering.window,
                  conv.epilogue, planning);
}

void add_steps(const ir::ConvInputGradient& gradient, const Planning& planning) {
  const ir::Phases<View> phases(gradient.filtering, planning.inputs[1], planning.outputs[0]);
  if (phases.has_gaps) common::add_zero_fill(planning.outputs[0], planning);
  const View image = ir::grouped_image(planning.inputs[0], gradient.filtering.groups);
  for (const auto& [weights, result, window] : phases.list) {
    add_convolution(image, weights, {result}, window, ir::Expr::identity(ir::Type::f32), planning);
  }
}

void add_steps(const ir::ConvWeightGradient& gradient, const Planning& planning) {
  const std::string_view name = "convolution_weight_gradient";
  const int groups = gradient.filtering.groups;
  const ir::Expr identity = ir::Expr::identity(ir::Type::f32);
  const ir::Window& window = gradient.filtering.window;
  const View image = ir::grouped_image(planning.inputs[1], groups);
  const View weights = ir::grouped_weights(planning.outputs[0], groups);
  const bool is_direct = is_depthwise(weights);
  const Label group = is_direct ? "column" : "batch";
  const Label channel = is_direct ? "batch" : "column";
  Space space;
  space.read("a", ir::grouped_image(planning.inputs[0], groups),
             {{group}, {"item"}, {"y"}, {"x"}, {"row"}});
  if (!is_direct) space.operand("a").along = "row";
  space.read("b", image, {{group}, {"item"}, {"source_y"}, {"source_x"}, {channel}});
  space.write("output0", weights, {{group}, {"tap_y"}, {"tap_x"}, {"row"}, {channel}});
  space.add_axis("part");

  // The product is small and very deep, so it is the parts that fill the device.
  const std::int64_t columns = patch_length(space, "column");
  const GemmTile tile = best_tile(groups, space.count("row"), columns, planning.target);
  const std::int64_t tiles = tile.count(groups, space.count("row"), columns);
  const std::int64_t share =
      ceil_div(pixels_of(space), ceil_div(std::int64_t{4} * planning.target.compute_units, tiles));
  const std::int64_t part_depth =
      is_direct ? depthwise_part_depth(space, planning.target)
                : std::min(round_up(std::max(share, min_part_pixels), tile.depth),
                           tile.max_depth(planning.target));
  std::vector<Space> slices = slices_of(name, space, {"item"}, planning.target);
  std::int64_t parts = 0;
  for (Space& slice : slices) {
    const std::int64_t own = ceil_div(pixels_of(slice), part_depth);
    slice.axis("part") = {.label = "part", .size = own, .first = parts};
    parts += own;
  }
  space.axis("part").size = parts;
  const Operand partial = scratch_operand(
      space, "output0", float32,
      space.axes_of({"batch", "row", "tap_y", "tap_x", "part", "column"}), planning);

  for (Space& slice : slices) {
    slice.operand("output0") = partial;
    for_each_piece(name, slice, {"batch", "row", "column"}, planning, [&](const Space& piece) {
      const Product product{piece.count("row"), patch_length(piece, "column"), pixels_of(piece),
                            part_depth};
      const std::int64_t tasks = piece.count("part") * piece.count("tap_y") * piece.count("tap_x");
      Step& step =
          is_direct ? add_depthwise("depthwise_weights", piece, window, tasks, part_depth, planning)
                    : add_product(name, piece, window, product, tile, planning);
      step.define("is_weight_gradient", 1);
      step.define("image", "b");
      if (is_direct) step.add_parameter("part_depth", part_depth);
      add_expression(step, identity, true);
    });
  }
  space.relabel({"item", "y", "x", "source_y", "source_x"}, "depth");
  space.relabel({"tap_y", "tap_x"}, "row");
  add_split_k_reduce(std::move(space), partial, identity, planning);
}

void add_steps(const ir::Pool& pool, const Planning& planning) {
  Space space;
  space.read("source", planning.inputs[0], {{"item"}, {"column"}, {"source_y"}, {"source_x"}});
  space.write("output", planning.outputs[0], {{"item"}, {"column"}, {"y"}, {"x"}});
  add_pool_step("fold", space, pool, planning);
}

void add_steps(const ir::PoolGradient& gradient, const Planning& planning) {
  Space space;
  space.write("output", planning.outputs[0], {{"item"}, {"column"}, {"source_y"}, {"source_x"}});
  space.read("gradient", planning.inputs[0], {{"item"}, {"column"}, {"y"}, {"x"}});
  if (gradient.pool.kind == ir::Pool::Kind::max) {
    Operand chosen = scratch_operand(space, "chosen", int32,
                                     space.axes_of({"item", "y", "x", "column"}), planning);
    Space choice{.axes = space.axes};
    choice.read("source", planning.inputs[1], {{"item"}, {"column"}, {"source_y"}, {"source_x"}});
    choice.operands.push_back(chosen);
    add_pool_step("choose", choice, gradient.pool, planning);
    chosen.is_written = false;
    space.operands.push_back(std::move(chosen));
  }
  add_pool_step("gradient", space, gradient.pool, planning);
}

}  // namespace tenslet::webgpu
