#include <array>
#include <utility>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/space.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

constexpr int threads = 128;
constexpr int unroll = 4;

}  // namespace

void add_steps(const ir::Search& search, const Planning& planning) {
  std::array inputs{planning.inputs[0], planning.inputs[1]};
  View& sequence = inputs[0];
  const std::int64_t length = sequence.shape[-1];
  const std::int64_t stride = length == 1 ? 0 : sequence.strides[-1];
  sequence.shape = inputs[1].shape;
  sequence.strides[-1] = 0;

  const Space space(inputs, planning.outputs, {.reach = (length - 1) * stride});
  const Axes axes = space.axes(0, space.rank(), space.first_output());
  Step step = space.begin_step("search", "search.cuh", axes, 1);
  step.definitions += fmt::format("using Kernel = Search<Io, {}, {}, {}, {}, {}>;",
                                  type_name(ir::dtype_of(ir::type_of(sequence.dtype))),
                                  search.right, axes.rank(), threads, unroll);
  step.grid = grid_of(ceil_div(axes.packets(), std::int64_t{threads} * unroll));
  step.threads = threads;
  space.add_index(step, length);
  space.add_index(step, stride);
  space.add_layout(step, axes);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
