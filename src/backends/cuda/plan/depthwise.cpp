// The host's side of kernels/depthwise.cuh.
#include <bit>
#include <numeric>

#include "backends/cuda/plan/gemm.hpp"
#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/space.hpp"
#include "backends/cuda/plan/windows.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

constexpr int threads = 128;

/// What one thread takes.
struct Run {
  int pixels;
  int channels;
};
constexpr Run short_run{4, 8};
/// On an H200 it is 12% faster for a 7x7 filter, and 10% slower for a 5x5.
constexpr Run long_run{8, 4};
constexpr std::int64_t min_long_run_taps = 7;

// For the weights' gradient.
constexpr std::int64_t max_teams = 32;
/// A 3x3 filter's: 72 sums of halves, which with their loads fit a thread's registers.
constexpr std::int64_t max_held_taps = 9;
constexpr std::int64_t blocks_per_multiprocessor = 8;
/// With fewer pixels to a thread, combining its sums costs more than making them. With more, they
/// would gather rounding error.
constexpr std::int64_t min_thread_pixels = 16;
constexpr std::int64_t max_thread_pixels = 1024;

/// A grouped view as [batch, height, width, groups].
View by_pixel(View view) {
  view.shape = {view.shape[1], view.shape[2], view.shape[3], view.shape[0]};
  view.strides = {view.strides[1], view.strides[2], view.strides[3], view.strides[0]};
  return view;
}

/// Gives `view` the result's shape. The kernel itself walks its axes 1 and 2.
View walked_by_window(View view, const Shape& shape) {
  for (const int axis : {1, 2}) {
    const std::int64_t bytes = view.strides[axis] * static_cast<std::int64_t>(size_of(view.dtype));
    if (view.shape[axis] > 1) view.alignment = static_cast<int>(std::gcd(view.alignment, bytes));
    view.strides[axis] = 0;
  }
  view.shape = shape;
  return view;
}

/// The weights as [1, rows, columns, groups], with the groups contiguous.
View weights_by_tap(View weights, const Planning& planning) {
  const std::int64_t groups = weights.shape[0];
  weights.shape = {1, weights.shape[1], weights.shape[2], groups};
  weights.strides = {0, weights.strides[1], weights.strides[2], weights.strides[0]};
  if (weights.strides[3] == 1) return weights;
  const std::int64_t pitch = round_up(groups, 8);
  View copy =
      planning.plan.scratch(weights.dtype, weights.shape, {0, weights.shape[2] * pitch, pitch, 1});
  add_steps(ir::Copy{}, planning.with({&weights, 1}, {&copy, 1}));
  return copy;
}

/// Adds the `Layout` of each axis of [batch, height, width, groups].
void add_layouts(Step& step, const Space& space, int width) {
  for (const int axis : {0, 1, 2, 3}) {
    space.add_layout(step, space.axes(axis, axis + 1, 0), axis == 3 ? width : 1);
  }
}

/// Adds the `WindowAxis` down, and then across. `tap_strides` are those of [any, rows, columns].
void add_window_axes(Step& step, const Space& space, const View& source, const Strides& tap_strides,
                     const ir::Window& window) {
  for (const int axis : {0, 1}) {
    space.add_index(step, source.strides[1 + axis]);
    space.add_index(step, tap_strides[1 + axis]);
    step.parameters.add(std::array{static_cast<int>(source.shape[1 + axis]), window.stride[axis],
                                   window.padding[axis], window.dilation[axis]});
  }
}

std::int64_t reach_of(const View& view) {
  return view.extent_bytes() / static_cast<std::int64_t>(size_of(view.dtype));
}

}  // namespace

void add_depthwise(const View& image, const View& weights, const ir::Window& window,
                   const ir::Expr& epilogue, std::span<const View> operands,
                   const Planning& planning) {
  const View source = by_pixel(image);
  const View taps = weights_by_tap(weights, planning);
  const Shape shape = by_pixel(operands.back()).shape;
  std::vector<View> views{walked_by_window(source, shape), walked_by_window(taps, shape)};
  for (const View& operand : operands) views.push_back(by_pixel(operand));
  const std::span<const View> outputs = std::span(views).last(epilogue.results.size());
  const std::int64_t reach = std::max(reach_of(source), reach_of(taps));
  const Space space({views.data(), views.size() - outputs.size()}, outputs, {.reach = reach});

  const Axes channels = space.axes(3, 4, space.first_output());
  const Run run = taps.shape[2] >= min_long_run_taps ? long_run : short_run;
  const int width = std::min(run.channels, space.packet_width(channels, space.first_output()));
  const std::int64_t runs_across = ceil_div(shape[2], run.pixels);
  Step step = space.begin_step("depthwise", "depthwise.cuh", channels, width);
  step.definitions += print_expr("Epilogue", epilogue, outputs);
  step.definitions +=
      fmt::format("using Kernel = Depthwise<Io, Epilogue, {}, {}, {}, {}, {}>;", taps.shape[1],
                  taps.shape[2], window.stride[1], window.dilation[1], run.pixels);
  step.grid =
      grid_of(ceil_div(shape[0] * shape[1] * runs_across * channels.packets(width), threads));
  step.threads = threads;
  add_layouts(step, space, width);
  space.add_divisor(step, runs_across);
  add_window_axes(step, space, source, taps.strides, window);
  step.parameters.add_scalars(epilogue.scalar_count());
  planning.plan.steps.push_back(std::move(step));
}

void add_depthwise_weight_gradient(const View& image, const View& gradient,
                                   const ir::Window& window, const View& to,
                                   const Planning& planning) {
  const View source = by_pixel(image);
  const Shape shape = by_pixel(gradient).shape;
  const std::array views{walked_by_window(source, shape), by_pixel(gradient)};
  const Space space(views, {}, {.reach = reach_of(source)});
  const Axes channels = space.axes(3, 4, 0);
  const int width = space.packet_width(channels, 0);

  const std::int64_t taps = to.shape[1] * to.shape[2];
  const std::int64_t tap_groups = ceil_div(taps, max_held_taps);
  const auto teams = static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::min(channels.packets(width), max_teams))));
  const std::int64_t members = threads / teams;
  const std::int64_t channel_tiles = ceil_div(channels.packets(width), teams);
  const std::int64_t pixels = shape[0] * shape[1] * shape[2];
  const std::int64_t wanted_parts = ceil_div(
      blocks_per_multiprocessor * planning.target.multiprocessors, channel_tiles * tap_groups);
  const std::int64_t part_pixels = members * std::clamp(ceil_div(pixels, wanted_parts * members),
                                                        min_thread_pixels, max_thread_pixels);

  Shape parts_shape = to.shape;
  parts_shape.push_back(ceil_div(pixels, part_pixels));
  const std::int64_t pitch = round_up(shape[3], 4);
  const View parts = planning.plan.scratch(float32, parts_shape,
                                           {1, to.shape[2] * pitch, pitch, 0, 0, taps * pitch});

  Step step = space.begin_step("depthwise_weights", "depthwise.cuh", channels, width);
  step.definitions += fmt::format("using Kernel = DepthwiseWeights<Io, {}, {}, {}, {}, {}>;", taps,
                                  to.shape[2], ceil_div(taps, tap_groups), threads, teams);
  step.grid = grid_of(parts_shape[-1] * channel_tiles * tap_groups);
  step.threads = threads;
  add_layouts(step, space, width);
  space.add_divisor(step, channel_tiles);
  add_window_axes(step, space, source, parts.strides, window);
  step.parameters.add_address(parts.place);
  step.parameters.add(static_cast<std::uint32_t>(pixels));
  step.parameters.add(static_cast<std::uint32_t>(part_pixels));
  planning.plan.steps.push_back(std::move(step));
  add_sum_of_parts(parts, to, planning);
}

}  // namespace tenslet::cuda
