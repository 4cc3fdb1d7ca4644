// The host's side of kernels/depthwise.cuh.
#include <numeric>

#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/space.hpp"
#include "backends/cuda/plan/windows.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

constexpr int threads = 128;
constexpr int pixels_per_thread = 4;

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
  add_steps(ir::Copy{}, {planning.target, planning.plan, {&weights, 1}, {&copy, 1}});
  return copy;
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
  const std::int64_t reach = std::max(source.extent_bytes(), taps.extent_bytes()) /
                             static_cast<std::int64_t>(size_of(source.dtype));
  const Space space({views.data(), views.size() - outputs.size()}, outputs, {.reach = reach});

  const Axes channels = space.axes(3, 4, space.first_output());
  const int width = space.packet_width(channels, space.first_output());
  const std::int64_t runs_across = ceil_div(shape[2], pixels_per_thread);
  Step step = space.begin_step("depthwise", "depthwise.cuh", channels, width);
  step.definitions += print_expr("Epilogue", epilogue, outputs);
  step.definitions += fmt::format("using Kernel = Depthwise<Io, Epilogue, {}, {}, {}>;",
                                  taps.shape[1], taps.shape[2], pixels_per_thread);
  step.grid =
      grid_of(ceil_div(shape[0] * shape[1] * runs_across * channels.packets(width), threads));
  step.threads = threads;
  for (const int axis : {0, 1, 2}) {
    space.add_layout(step, space.axes(axis, axis + 1, space.first_output()));
  }
  space.add_layout(step, channels, width);
  space.add_divisor(step, runs_across);
  for (const int axis : {0, 1}) {
    space.add_index(step, source.strides[1 + axis]);
    space.add_index(step, taps.strides[1 + axis]);
    step.parameters.add(std::array{static_cast<int>(source.shape[1 + axis]), window.stride[axis],
                                   window.padding[axis], window.dilation[axis]});
  }
  step.parameters.add_scalars(epilogue.scalar_count());
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
