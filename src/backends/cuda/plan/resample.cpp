#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/space.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

enum Input : std::uint8_t { source, indices, weights };

constexpr int threads = 128;
constexpr int max_unroll = 4;
/// How many packets of the source a thread has in flight.
constexpr int max_vectors = 8;
constexpr int max_elements = 16;

bool has_one_table(const Axes& axes, int axis) {
  return axes.stride(indices, axis) == 0 && axes.stride(weights, axis) == 0;
}

/// The longest axis, but for that of the packets, all along which the taps are the same.
std::optional<int> axis_of_lines(const Axes& axes) {
  std::optional<int> longest;
  for (int axis = 0; axis + 1 < axes.rank(); ++axis) {
    if (!has_one_table(axes, axis) || axes.size(axis) < max_unroll) continue;
    if (!longest || axes.size(axis) > axes.size(*longest)) longest = axis;
  }
  return longest;
}

}  // namespace

void add_steps(const ir::Resample& /*resample*/, const Planning& planning) {
  std::vector<View> inputs(planning.inputs.begin(), planning.inputs.end());
  const std::int64_t taps = inputs[indices].shape[-1];
  Strides strides;
  std::int64_t reach = 0;
  for (View& input : inputs) {
    strides.push_back(input.shape[-1] == 1 ? 0 : input.strides[-1]);
    reach = std::max(reach, (input.shape[-1] - 1) * strides[-1]);
    input.shape = planning.outputs.front().shape;
    input.strides.erase(input.shape.size());
  }

  const Space space(inputs, planning.outputs, {.reach = reach});
  Axes axes = space.axes(0, space.rank(), space.first_output());
  int width = 1;
  if (has_one_table(axes, -1)) {
    width = std::min(axes.vector_width(source), axes.vector_width(space.first_output()));
    while (strides[source] % width != 0) width /= 2;
  }
  Step step = space.begin_step("resample", "resample.cuh", axes, width);

  const std::optional<int> axis = axis_of_lines(axes);
  const Axes lines = axis ? axes.take(*axis) : space.axes(0, 0, 0);
  const int batch = taps <= 2 ? 2 : taps <= 4 ? 4 : 8;
  const int unroll =
      axis ? std::min(max_unroll, (width > 1 ? max_vectors : max_elements) / batch) : 1;
  step.definitions += fmt::format("using Kernel = Resample<Io, {}, {}, {}, {}, {}>;", axes.rank(),
                                  threads, unroll, batch, taps != 2);
  step.grid = grid_of(ceil_div(ceil_div(lines.size(0), unroll) * axes.packets(width), threads));
  step.threads = threads;
  space.add_index(step, taps);
  for (const std::int64_t stride : strides) space.add_index(step, stride);
  space.add_layout(step, lines);
  space.add_layout(step, axes, width);
  space.add_divisor(step, axes.packets(width));
  step.parameters.add_traversal();
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
