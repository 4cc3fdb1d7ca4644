// A convolution and its two gradients, each as implicit GEMMs on the im2col patches of an image.
//
// Images here are [groups, batch, height, width, channels], and weights are [groups, rows, columns,
// filters, channels], with the channels and filters of one group.
#include <bit>

#include "backends/common/lowering.hpp"
#include "backends/cuda/plan/direct_conv.hpp"
#include "backends/cuda/plan/gemm.hpp"
#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/windows.hpp"
#include "base/arithmetic.hpp"
#include "base/shape.hpp"
#include "ir/convolution.hpp"

namespace tenslet::cuda {
namespace {

/// An image with up to this many channels has each row of taps taken as one tap.
constexpr std::int64_t few_channels = 8;

/// The image as [groups, pixels, channels], if its pixels lie evenly.
std::optional<View> as_matrix(View image) {
  const Shape pixels = image.shape.slice(1, 4);
  const Shape flat{element_count(pixels)};
  const std::optional<Strides> stride = reshaped_strides(pixels, image.strides.slice(1, 4), flat);
  if (!stride) return std::nullopt;
  image.shape = {image.shape[0], flat[0], image.shape[4]};
  image.strides = {image.strides[0], flat[0] > 1 ? (*stride)[0] : 0, image.strides[4]};
  return image;
}

bool is_broadcast(const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] == 0) return true;
  }
  return false;
}

View aligned_copy(const View& view, const Planning& planning) {
  View copy = aligned_scratch(view, planning);
  add_copy(view, copy, planning);
  return copy;
}

/// With the last axis contiguous and aligned, and no axis broadcast.
View channels_last(const View& view, const Planning& planning) {
  return has_aligned_rows(view) && !is_broadcast(view) ? view : aligned_copy(view, planning);
}

/// The same for a grouped image, whose groups then still follow one another in each pixel.
View groups_last(const View& image, const Planning& planning) {
  View result = channels_last(ungrouped(image), planning);
  result.shape = image.shape;
  result.strides.insert(0, image.shape[4]);
  return result;
}

/// Plans kernels/pad_image.cuh, for an image of one group. `left` may be negative.
View add_padding(const View& image, int left, std::int64_t width, int channels,
                 const Planning& planning) {
  constexpr int threads = 256;
  // Rows stay aligned.
  while (size_of(image.dtype) * channels * width % 16 != 0) ++width;
  const Shape shape{1, image.shape[1], image.shape[2], width, channels};
  View padded = planning.plan.scratch(image.dtype, shape);
  const std::int64_t pixels = element_count(shape) / channels;
  Step step{.name = "pad_image",
            .header = "pad_image.cuh",
            .definitions = fmt::format("using Kernel = PadImage<{}, {}, {}>;",
                                       type_name(image.dtype), image.shape[4], channels),
            .grid = {ceil_div(pixels, threads), 1, 1},
            .threads = threads};
  step.parameters.add_address(image.place);
  step.parameters.add_address(padded.place);
  for (const std::int64_t stride : image.strides.slice(1, 5)) step.parameters.add(stride);
  add_divisor(step.parameters, shape[2]);
  add_divisor(step.parameters, width);
  for (const std::int64_t value : {pixels, image.shape[3], std::int64_t{left}}) {
    step.parameters.add(static_cast<std::int32_t>(value));
  }
  planning.plan.steps.push_back(std::move(step));
  return padded;
}

/// The channels that each pixel of a folded image has, or none if it is not worth folding. A step
/// of the window must be a multiple of 16 bytes.
std::optional<int> folded_channels(const Patches& patches) {
  const View& image = patches.image;
  const std::int64_t width = (patches.out[1] - 1) * patches.window.stride[1] + patches.taps[1];
  if (image.shape[0] > 1 || image.shape[4] > few_channels || patches.taps[1] == 1 ||
      patches.window.dilation[1] != 1 || image.shape[1] * image.shape[2] * width > max_gemm_count) {
    return std::nullopt;
  }
  auto channels = static_cast<int>(std::bit_ceil(static_cast<unsigned>(image.shape[4])));
  while (size_of(image.dtype) * channels * patches.window.stride[1] % 16 != 0) channels *= 2;
  return channels;
}

/// With few channels, most of a step of k would be padding. But a row of taps covers adjacent
/// memory, so it can be one tap of an image whose pixels overlap and have that many more channels.
Patches folded(Patches patches, int channels, const Planning& planning) {
  ir::Window& window = patches.window;
  const std::int64_t width = (patches.out[1] - 1) * window.stride[1] + patches.taps[1];
  patches.image = add_padding(patches.image, window.padding[1], width, channels, planning);
  patches.image.shape[3] = patches.out[1];
  patches.image.strides[3] *= window.stride[1];
  patches.image.shape[4] *= patches.taps[1];
  patches.taps[1] = 1;
  patches.is_folded = true;
  window.stride[1] = 1;
  window.padding[1] = 0;
  return patches;
}

View folded_weights(View weights, int channels, const Planning& planning) {
  // As an image whose batch is the rows, and whose height is the filters.
  std::swap(weights.shape[2], weights.shape[3]);
  std::swap(weights.strides[2], weights.strides[3]);
  const std::int64_t taps = weights.shape[3];

  View result = add_padding(weights, 0, taps, channels, planning);
  result.shape = {1, result.shape[1], 1, result.shape[2], taps * channels};
  result.strides = {0, result.strides[1], 0, result.strides[2], 1};
  return result;
}

KernelPath path_for(const Patches& patches, const Settings& settings, const Target& target) {
  const KernelPath path = gemm_path(patches.image.dtype, settings, target);
  return path == KernelPath::sm90 && !patches.suits_tma() ? KernelPath::mma : path;
}

/// A matrix of that shape that stands for the patches, with `major` the axis of their channels.
View im2col_view(const View& image, std::int64_t rows, std::int64_t depth, int major) {
  View view = image;
  view.shape = {image.shape[0], rows, depth};
  view.strides = {image.strides[0], round_up(depth, 8), rows};
  view.strides[major] = 1;
  return view;
}

void require_countable(const View& result) {
  require<UnsupportedError>(element_count(result.shape.slice(1, 4)) <= max_gemm_count,
                            "convolution: CUDA takes at most {} pixels in all, but got {}",
                            max_gemm_count, result.shape.slice(1, 4));
}

/// Plans one of the kernels of direct_conv.hpp if it is the best, and returns whether it did.
bool add_direct(const View& image, const View& weights, const ir::Window& window,
                const Settings& settings, const ir::Expr& epilogue, std::span<const View> operands,
                const Planning& planning) {
  const Target& target = planning.target;
  if (usable_path(settings.path, target) == KernelPath::simt) return false;
  DirectConv conv(image, weights, window, epilogue, operands);
  if (has_narrow_groups(weights) && suits_grouped(conv, target)) {
    conv.image = channels_last(conv.image, planning);
    add_grouped(conv, planning);
    return true;
  }
  if (gemm_path(image.dtype, settings, target) == KernelPath::simt &&
      suits_winograd(conv, target)) {
    add_winograd(conv, planning);
    return true;
  }
  return false;
}

/// `operands` are the epilogue's inputs, then its outputs.
void add_forward(const View& image, View weights, const ir::Window& window,
                 const Settings& settings, const ir::Expr& epilogue, std::vector<View> operands,
                 const Planning& planning) {
  if (is_depthwise(weights)) {
    return add_depthwise(image, weights, window, epilogue, operands, planning);
  }
  const View result = operands.back();
  const std::size_t input_count = operands.size() - epilogue.results.size();
  require_countable(result);
  if (add_direct(image, weights, window, settings, epilogue, operands, planning)) return;

  if (!std::ranges::all_of(operands,
                           [](const View& view) { return as_matrix(view).has_value(); })) {
    const ir::Expr identity = ir::Expr::identity(ir::Type::f32);
    View sums = result;
    if (epilogue != identity) sums.dtype = float32;
    sums = aligned_scratch(sums, planning);
    add_forward(image, weights, window, settings, identity, {sums}, planning);
    add_epilogue(epilogue, sums, operands, planning);
    return;
  }
  for (View& view : operands) view = as_matrix(view).value_or(view);

  Patches patches{.image = image,
                  .window = window,
                  .taps = {weights.shape[1], weights.shape[2]},
                  .out = {result.shape[2], result.shape[3]}};
  const auto first_tap = [](View view) {
    view.shape = {view.shape[0], view.shape[3], view.shape[4]};
    view.strides = {view.strides[0], view.strides[3], view.strides[4]};
    return view;
  };
  const std::optional<View> pixels = as_matrix(image);
  if (pixels && patches.is_whole_image()) {
    add_gemm({&epilogue, *pixels, first_tap(weights), operands, input_count}, settings, planning);
    return;
  }

  if (const std::optional<int> channels = folded_channels(patches)) {
    patches = folded(patches, *channels, planning);
    weights = folded_weights(weights, *channels, planning);
  } else {
    patches.image = channels_last(image, planning);
    const bool may_transpose =
        gemm_path(weights.dtype, settings, planning.target) == KernelPath::simt ||
        weights.dtype != float32;
    const bool by_filters =
        may_transpose && has_aligned_rows(transposed(weights)) && !is_broadcast(weights);
    if (!by_filters) weights = channels_last(weights, planning);
  }
  patches.weights = weights;
  Gemm gemm{
      &epilogue,          im2col_view(patches.image, operands.back().shape[1], weights.shape[4], 2),
      first_tap(weights), operands,
      input_count,        patches};
  add_tiled_gemm(gemm, path_for(patches, settings, planning.target), planning);
}

/// How many neighbouring groups the weights' gradient takes as one, since a panel has the room.
int groups_in_panel(const View& weights) {
  std::int64_t count =
      std::clamp<std::int64_t>(Patches::panel / weights.shape[4], 1, weights.shape[0]);
  while (weights.shape[0] % count != 0) --count;
  return static_cast<int>(count);
}

}  // namespace

void add_steps(const ir::Conv& conv, const Planning& planning) {
  const auto& [window, groups, settings] = conv.filtering;
  const std::vector<View> operands = common::grouped_epilogue_operands(groups, planning);
  add_forward(ir::grouped_image(planning.inputs[0], groups),
              ir::grouped_weights(planning.inputs[1], groups), window, settings, conv.epilogue,
              operands, planning);
}

void add_steps(const ir::ConvInputGradient& primitive, const Planning& planning) {
  const auto& [forward, groups, settings] = primitive.filtering;
  const ir::Phases<View> phases(primitive.filtering, planning.inputs[1], planning.outputs[0]);
  const View all_weights = ir::grouped_weights(planning.inputs[1], groups);
  View from = ir::grouped_image(planning.inputs[0], groups);
  // The phases share one copy.
  if (phases.list.size() > 1 && !is_depthwise(all_weights)) {
    from = (has_narrow_groups(all_weights) ? groups_last : channels_last)(from, planning);
  }

  if (phases.has_gaps) common::add_zero_fill(planning.outputs[0], planning);
  for (const auto& [weights, result, window] : phases.list) {
    add_forward(from, weights, window, settings, ir::Expr::identity(ir::Type::f32), {result},
                planning);
  }
}

void add_steps(const ir::ConvWeightGradient& primitive, const Planning& planning) {
  const auto& [window, groups, settings] = primitive.filtering;
  View to = ir::grouped_weights(planning.outputs[0], groups);
  const int merged = is_depthwise(to) ? 1 : groups_in_panel(to);
  View from = ir::grouped_image(planning.inputs[0], groups / merged);
  const View image = ir::grouped_image(planning.inputs[1], groups / merged);
  require_countable(from);
  if (is_depthwise(to)) return add_depthwise_weight_gradient(image, from, window, to, planning);
  Patches patches{.image = image,
                  .window = window,
                  .taps = {to.shape[1], to.shape[2]},
                  .out = {from.shape[2], from.shape[3]}};
  const std::optional<int> channels = folded_channels(patches);
  if (channels) {
    patches = folded(patches, *channels, planning);
  } else {
    patches.image = channels_last(patches.image, planning);
  }
  if (const std::optional<View> matrix = as_matrix(from); !matrix || !has_aligned_rows(*matrix)) {
    from = aligned_copy(from, planning);
  }

  const View a = transposed(as_matrix(from).value_or(from));
  const std::int64_t tap_width = round_up(patches.image.shape[4], Patches::panel);
  const View b =
      im2col_view(patches.image, patches.taps[0] * patches.taps[1] * tap_width, a.shape[2], 1);
  // Tensor cores cannot transpose TF32.
  const KernelPath path =
      a.dtype == float32 ? KernelPath::simt : path_for(patches, settings, planning.target);
  View parts = add_partial_gemm({.a = a, .b = b, .patches = patches}, path, planning);

  // From [groups, filters, taps and channels, splits] to the weights' axes.
  const Strides strides = parts.strides;
  const std::int64_t splits = parts.shape[3];
  parts.shape = to.shape;
  parts.shape.push_back(splits);
  parts.strides = {
      strides[0], patches.taps[1] * tap_width, channels ? *channels : tap_width, strides[1], 1,
      strides[3]};
  // Of merged groups' product, only the blocks on the diagonal are wanted.
  parts.strides.insert(1, to.shape[3] * strides[1] + to.shape[4]);
  to.strides.insert(0, merged * to.strides[0]);
  for (View* view : {&parts, &to}) {
    view->shape[0] = merged;
    view->shape.insert(0, groups / merged);
  }
  add_sum_of_parts(parts, to, planning);
}

}  // namespace tenslet::cuda
