// Plans kernels/conv_grouped.cuh and conv_winograd.cuh.
#include "backends/cuda/plan/direct_conv.hpp"

#include "backends/cuda/plan/gemm.hpp"
#include "backends/cuda/plan/print.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

/// Adds the `ConvProblem`, for tiles of that many pixels.
void add_problem(Parameters& parameters, const DirectConv& conv, int height, int width) {
  for (const View* view : {&conv.image, &conv.weights}) {
    parameters.add_address(view->place);
    for (const std::int64_t stride : view->strides) parameters.add(stride);
  }
  const Shape& in = conv.image.shape;
  const Shape& out = conv.operands.back().shape;
  const std::initializer_list<std::int64_t> values{
      in[1], in[2],  conv.window.padding[0],   conv.window.padding[1], out[1], out[2],
      in[3], out[3], conv.tiles(height, width)};
  for (const std::int64_t value : values) parameters.add(static_cast<std::int32_t>(value));
  add_divisor(parameters, ceil_div(out[1], height));
  add_divisor(parameters, ceil_div(out[2], width));
  parameters.add_traversal();
  parameters.align(alignof(std::int64_t));
}

namespace grouped {

constexpr int slab = 32;
constexpr int threads = 128;
constexpr int pixel_bytes = 80;

/// More than four are no faster. Groups of under eight channels need the registers for more sums.
int most_resident(std::int64_t channels) { return channels >= 8 ? 4 : channels == 4 ? 3 : 2; }

struct Tile {
  int height;
  int width;

  /// The pixels that its windows cover along one axis.
  std::int64_t covered(const DirectConv& conv, int axis) const {
    return std::int64_t{(axis == 0 ? height : width) - 1} * conv.window.stride[axis] +
           (conv.weights.shape[1 + axis] - 1) * conv.window.dilation[axis] + 1;
  }

  std::int64_t shared_bytes(const DirectConv& conv) const {
    const Shape& weights = conv.weights.shape;
    return weights[1] * weights[2] * slab * round_up(weights[4], 8) * 2 +
           covered(conv, 0) * covered(conv, 1) * pixel_bytes;
  }
};

/// A block that is alone on its multiprocessor has none to hide its copies.
std::vector<Tile> tiles_for(const DirectConv& conv, const Target& target) {
  std::vector<Tile> tiles{{8, 16}, {1, 128}};
  std::erase_if(tiles, [&](const Tile& tile) {
    const int budget = shared_budget(target, 2);
    return std::max(tile.covered(conv, 0), tile.covered(conv, 1)) > budget ||
           tile.shared_bytes(conv) > budget;
  });
  return tiles;
}

}  // namespace grouped

namespace winograd {

constexpr int block_tiles = 32;
constexpr int depth = 8;
/// A row of a patch is reached by offsets that fit an instruction.
constexpr std::int64_t max_pixel_stride = 1 << 19;
/// From here on, the transforms round less than a sum over the channels may.
constexpr std::int64_t min_channels = 16;

std::int64_t steps(const DirectConv& conv) { return ceil_div(conv.weights.shape[4], depth); }

struct Block {
  int filters;
  /// Nanoseconds on an H200, for each step, and for the start and the end.
  double step_time;
  double fixed_time;

  int step_weight_bytes() const { return 512 * filters; }
  int shared_bytes() const {
    constexpr int patch_bytes = 17024;
    constexpr int sum_bytes = 73728;
    return std::max(2 * (step_weight_bytes() + patch_bytes), sum_bytes);
  }
  std::int64_t across(const DirectConv& conv) const {
    return ceil_div(conv.weights.shape[3], filters);
  }
  std::int64_t count(const DirectConv& conv) const {
    return ceil_div(conv.tiles(2, 2), block_tiles) * across(conv);
  }
  double time(const DirectConv& conv, const Target& target) const {
    const auto rounds = static_cast<double>(ceil_div(count(conv), target.multiprocessors));
    return rounds * (fixed_time + static_cast<double>(steps(conv)) * step_time);
  }
};

constexpr auto all_blocks =
    std::to_array<Block>({{32, 980, 2400}, {48, 1310, 2600}, {64, 1620, 3300}});

Place add_weights(const DirectConv& conv, const Block& block, const Planning& planning) {
  const std::int64_t count = block.across(conv) * steps(conv);
  const Place transformed = planning.plan.reserve(count * block.step_weight_bytes());
  Step step{.name = "winograd_weights",
            .header = "conv_winograd.cuh",
            .definitions = fmt::format("using Kernel = WinogradWeights<{}>;", block.filters),
            .grid = {count, 1, 1},
            .threads = block.filters * depth};
  add_problem(step.parameters, conv, 2, 2);
  step.parameters.add_address(transformed);
  planning.plan.steps.push_back(std::move(step));
  return transformed;
}

}  // namespace winograd
}  // namespace

View ungrouped(View image) {
  image.shape[4] *= image.shape[0];
  image.shape.erase(0);
  image.strides.erase(0);
  return image;
}

DirectConv::DirectConv(const View& grouped_image, const View& grouped_weights,
                       const ir::Window& taps, const ir::Expr& expr,
                       std::span<const View> grouped_operands)
    : image(ungrouped(grouped_image)), weights(grouped_weights), window(taps), epilogue(&expr) {
  for (const View& view : grouped_operands) operands.push_back(ungrouped(view));
  for (const int axis : {0, 1}) {
    if (window.dilation[axis] > 0) continue;
    const std::int64_t last = weights.shape[1 + axis] - 1;
    weights.place.offset +=
        last * weights.strides[1 + axis] * static_cast<std::int64_t>(size_of(weights.dtype));
    weights.strides[1 + axis] *= -1;
    window.dilation[axis] *= -1;
    window.padding[axis] += static_cast<int>(last * window.dilation[axis]);
  }
}

std::int64_t DirectConv::tiles(int height, int width) const {
  const Shape& out = operands.back().shape;
  return out[0] * ceil_div(out[1], height) * ceil_div(out[2], width);
}

bool has_narrow_groups(const View& weights) {
  const std::int64_t channels = weights.shape[4];
  return size_of(weights.dtype) == 2 && weights.shape[0] > 1 && weights.shape[3] == channels &&
         channels > 1 && grouped::slab % channels == 0 && weights.shape[0] * channels % 8 == 0;
}

bool suits_grouped(const DirectConv& conv, const Target& target) {
  // Tiny images leave most of a tile empty. On an H200, three tiles of a slab take as long as an
  // implicit GEMM's 128 pixels of one group.
  const std::int64_t slabs = ceil_div(conv.image.shape[3], grouped::slab);
  const std::int64_t gemm_tiles = ceil_div(conv.tiles(1, 1), 128) * conv.weights.shape[0];
  return std::ranges::any_of(grouped::tiles_for(conv, target), [&](const grouped::Tile& tile) {
    return conv.tiles(tile.height, tile.width) * slabs <= 3 * gemm_tiles;
  });
}

void add_grouped(const DirectConv& conv, const Planning& planning) {
  using namespace grouped;
  const Target& target = planning.target;
  const Tile tile = choose(tiles_for(conv, target), planning, [&](const Tile& candidate) {
    return conv.tiles(candidate.height, candidate.width) * candidate.shared_bytes(conv);
  });
  int resident = most_resident(conv.weights.shape[4]);
  while (tile.shared_bytes(conv) > shared_budget(target, resident)) --resident;
  const std::int64_t slabs = ceil_div(conv.image.shape[3], slab);
  const std::int64_t slab_blocks =
      std::clamp<std::int64_t>(std::int64_t{target.multiprocessors} * resident / slabs, 1,
                               conv.tiles(tile.height, tile.width));

  const unsigned vectorized = vectorized_outputs(*conv.epilogue, conv.operands);
  ConfigPrinter config = epilogue_config(*conv.epilogue, conv.operands, 2, vectorized);
  config.type("Element", type_name(conv.image.dtype))
      .flag("vectorized_stores", vectorized != 0)
      .number("group_channels", conv.weights.shape[4])
      .number("tile_height", tile.height)
      .number("tile_width", tile.width)
      .number("covered_height", tile.covered(conv, 0))
      .number("covered_width", tile.covered(conv, 1))
      .number("shared_bytes", tile.shared_bytes(conv));
  for (const int axis : {0, 1}) {
    const std::string way = axis == 0 ? "down" : "across";
    config.number("taps_" + way, conv.weights.shape[1 + axis])
        .number("stride_" + way, conv.window.stride[axis])
        .number("dilation_" + way, conv.window.dilation[axis]);
  }
  Step step{.name = fmt::format("conv_grouped_{}x{}", tile.height, tile.width),
            .header = "conv_grouped.cuh",
            .definitions = config.instantiate("ConvGrouped"),
            .grid = {slabs * slab_blocks, 1, 1},
            .threads = threads,
            .resident_blocks = resident,
            .shared_bytes = static_cast<int>(tile.shared_bytes(conv))};
  add_problem(step.parameters, conv, tile.height, tile.width);
  add_epilogue_parameters(step.parameters, *conv.epilogue, conv.operands);
  planning.plan.steps.push_back(std::move(step));
}

bool suits_winograd(const DirectConv& conv, const Target& target) {
  using namespace winograd;
  // On an H200, it ties with the implicit GEMM at 50 to 56 of the narrowest blocks.
  return conv.weights.shape.slice(0, 3) == Shape{1, 3, 3} &&
         conv.weights.shape[4] >= min_channels && conv.window.stride == std::array{1, 1} &&
         conv.window.dilation == std::array{1, 1} && conv.image.strides[2] <= max_pixel_stride &&
         all_blocks.back().shared_bytes() <= target.shared_bytes &&
         2 * all_blocks.front().count(conv) >= target.multiprocessors;
}

void add_winograd(const DirectConv& conv, const Planning& planning) {
  using namespace winograd;
  const Block block =
      choose(std::vector(all_blocks.begin(), all_blocks.end()), planning,
             [&](const Block& candidate) { return candidate.time(conv, planning.target); });
  const Place transformed = add_weights(conv, block, planning);
  const Strides& strides = conv.image.strides;
  ConfigPrinter config = epilogue_config(*conv.epilogue, conv.operands, 4);
  config.flag("channels_last", strides[3] < strides[2])
      .number("pixel_stride", strides[2])
      .number("block_filters", block.filters)
      .number("shared_bytes", block.shared_bytes());
  Step step{.name = fmt::format("conv_winograd_{}", block.filters),
            .header = "conv_winograd.cuh",
            .definitions = config.instantiate("ConvWinograd"),
            .grid = {block.count(conv), 1, 1},
            .threads = block_tiles * depth,
            .shared_bytes = block.shared_bytes()};
  add_problem(step.parameters, conv, 2, 2);
  step.parameters.add_address(transformed);
  add_divisor(step.parameters, block.across(conv));
  add_epilogue_parameters(step.parameters, *conv.epilogue, conv.operands);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
