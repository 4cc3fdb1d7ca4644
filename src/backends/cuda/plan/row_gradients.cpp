// NormGradient and CrossEntropy: what training adds to the kernels that work along rows.
#include <algorithm>
#include <utility>

#include "backends/cuda/plan/rows.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

using ir::Op;

constexpr int partials_threads = 1024;

constexpr int loss_threads = 256;
constexpr int loss_blocks = 4;
/// Up to this many bytes, a warp takes a row of logits, in a few batches of loads.
constexpr std::int64_t max_warp_row_bytes = 8 << 10;
/// Up to this length, a thread takes a row of column-major logits.
constexpr std::int64_t max_thread_column = 1024;
/// The kernel counts a contiguous row's elements in an int.
constexpr std::int64_t max_contiguous_row = 1 << 30;

/// The threads that one multiprocessor has registers for, as blocks.
struct Occupancy {
  int threads;
  int blocks;
};

/// A thread needs about six registers for each element of its share of a row. One large block makes
/// fewer partial sums than several small ones.
std::optional<Occupancy> occupancy_for(const RowPartition& partition) {
  constexpr int small = 256;
  constexpr int large = 384;
  const int elements = partition.iterations * partition.width;
  if (partition.members > small) return std::nullopt;
  if (partition.members == small || elements > 24) return Occupancy{small, 1};
  return Occupancy{large, partition.iterations == 1 ? 2 : 1};
}

/// Adds the step that sums `count` rows of `partials` for each output.
void add_partial_sums(const View& partials, std::span<const View> outputs, Plan& plan) {
  const std::int64_t count = partials.shape[1];
  const std::int64_t length = partials.shape[2];
  std::vector<View> inputs;
  for (std::int64_t number = 0; number < std::ssize(outputs); ++number) {
    View first_row{{.shape = {length}, .strides = {1}, .alignment = sizeof(float)}, partials.place};
    first_row.place.offset += number * count * length * std::int64_t{sizeof(float)};
    inputs.push_back(first_row);
  }
  const Space space(inputs, outputs, {.reach = count * length});
  const Axes columns = space.axes(0, 1, 0);
  Step step = space.begin_step("sum_partials", "norm_gradient.cuh", columns, 1);
  step.definitions += fmt::format("using Kernel = SumPartials<Io, {}>;", partials_threads);
  step.threads = partials_threads;
  step.grid[0] = ceil_div(length, warp_size);
  space.add_layout(step, columns);
  step.parameters.add(static_cast<int>(count));
  plan.steps.push_back(std::move(step));
}

/// Those of x's shape.
std::vector<View> full_outputs(const ir::NormGradient& norm, const Planning& planning) {
  std::vector<View> outputs{planning.outputs.front()};
  if (norm.wants_result) outputs.push_back(planning.outputs.back());
  return outputs;
}

/// Those as long as a row.
std::span<const View> summed_outputs(const ir::NormGradient& norm, const Planning& planning) {
  return planning.outputs.subspan(1, planning.outputs.size() - (norm.wants_result ? 2 : 1));
}

void add_multipass_norm_gradient(const ir::NormGradient& norm, std::span<const View> inputs,
                                 const Planning& planning) {
  if (norm.wants_bias) {
    MultiPass passes(planning);
    passes.sum_rows(passes.read(inputs[1]), planning.outputs[norm.wants_weight ? 2 : 1]);
  }
  MultiPass passes(planning);
  const auto [y, scale] = passes.standardize(inputs.first(1), norm.centred);
  ir::Value gradient = passes.read(inputs[1]);
  if (norm.wants_weight) {
    passes.sum_rows(passes.apply(Op::multiply, gradient, y), planning.outputs[1]);
  }
  // An element of y may be as large as the root of the length. This leaves room for that.
  constexpr float headroom = 0x1p16F;
  gradient = passes.apply(Op::multiply, gradient, passes.constant(1 / headroom));
  if (norm.has_weight) gradient = passes.apply(Op::multiply, gradient, passes.read(inputs[2]));
  const auto mean = [&](ir::Value value) { return passes.reduce(ir::Reduce::Kind::mean, value); };
  const ir::Value slope = mean(passes.apply(Op::multiply, gradient, y));
  if (norm.centred) gradient = passes.apply(Op::subtract, gradient, mean(gradient));
  gradient = passes.apply(Op::subtract, gradient, passes.apply(Op::multiply, y, slope));
  gradient = passes.apply(Op::multiply, gradient,
                          passes.apply(Op::multiply, scale, passes.constant(headroom)));
  if (norm.has_addend) gradient = passes.apply(Op::add, gradient, passes.read(inputs.back()));
  if (norm.wants_sums) passes.sum_rows(gradient, summed_outputs(norm, planning).back());

  ir::Value result = y;
  if (norm.has_weight) result = passes.apply(Op::multiply, result, passes.read(inputs[2]));
  if (norm.has_bias) {
    result = passes.apply(Op::add, result, passes.read(inputs[norm.has_weight ? 3 : 2]));
  }
  passes.finish({gradient, result}, full_outputs(norm, planning));
}

int members_for_loss(const Rows& work, DType dtype) {
  if (work.length() <= (work.is_column_major() ? max_thread_column : short_column)) return 1;
  const auto bytes = work.length() * static_cast<std::int64_t>(size_of(dtype));
  return bytes <= max_warp_row_bytes ? warp_size : loss_threads;
}

/// The operands that have one element for each row of the logits are broadcast along it.
Rows loss_rows(std::vector<View> views, std::size_t inputs) {
  const Shape shape = views.front().shape;
  for (View& view : views) view = broadcast_along_last(view, shape);
  return {std::span(views).first(inputs), std::span(views).subspan(inputs)};
}

void add_loss_with_gradient(const ir::CrossEntropy& cross_entropy, const Rows& work,
                            const Planning& planning) {
  Step step = work.begin_long_step("cross_entropy", planning.inputs[0].dtype, planning.target);
  step.definitions +=
      fmt::format("using Kernel = LongCrossEntropy<Io, {}, {}>;", work.rows.rank(), step.threads);
  step.parameters.add_address({.kind = Place::Kind::fault});
  step.parameters.add(cross_entropy.ignored);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace

bool suits_loss_with_gradient(const ir::Problem& problem, const Target& target) {
  if (element_count(problem.inputs[0].shape) == 0) return false;
  const std::vector<View> views = views_of(problem);
  const Rows work = loss_rows(views, problem.inputs.size());
  return members_for_loss(work, views.front().dtype) == loss_threads &&
         work.suits_long_step(static_cast<int>(views.size()) - 1, target);
}

void add_steps(const ir::NormGradient& norm, const Planning& planning) {
  const std::vector<View> inputs = broadcast_to_first(planning.inputs);
  const Rows work(inputs, full_outputs(norm, planning));
  const std::optional<RowPartition> partition = work.partition(true);
  const std::optional<Occupancy> occupancy = partition ? occupancy_for(*partition) : std::nullopt;
  if (!partition || !occupancy) return add_multipass_norm_gradient(norm, inputs, planning);

  Step step = work.begin_register_step("norm_gradient", *partition, occupancy->threads);
  step.definitions +=
      fmt::format("using Kernel = NormGradient<Partition, {}, {}, {}, {}, {}, {}, {}>;",
                  norm.centred, norm.has_weight, norm.has_bias, norm.has_addend, norm.wants_weight,
                  norm.wants_bias, norm.wants_sums);
  step.resident_blocks = occupancy->blocks;
  const std::int64_t blocks =
      std::min(step.grid[0], std::int64_t{occupancy->blocks} * planning.target.multiprocessors);
  step.grid = {blocks, 1, 1};

  const std::span<const View> summed = summed_outputs(norm, planning);
  const View partials = planning.plan.scratch(float32, {std::ssize(summed), blocks, work.length()},
                                              {blocks * work.length(), work.length(), 1});
  step.parameters.add_address(partials.place);
  step.parameters.add_scalar(0);
  planning.plan.steps.push_back(std::move(step));
  if (!summed.empty()) add_partial_sums(partials, summed, planning.plan);
}

void add_steps(const ir::CrossEntropy& cross_entropy, const Planning& planning) {
  const View& logits = planning.inputs[0];
  std::vector<View> views(planning.inputs.begin(), planning.inputs.end());
  views.insert(views.end(), planning.outputs.begin(), planning.outputs.end());
  const Rows work = loss_rows(std::move(views), planning.inputs.size());
  if (cross_entropy.wants_gradient) return add_loss_with_gradient(cross_entropy, work, planning);

  const int members = members_for_loss(work, logits.dtype);
  const std::int64_t stride = work.columns.stride(0, 0);
  const bool contiguous = members > 1 && stride == 1 && work.length() <= max_contiguous_row;

  Step step = work.space.begin_step("cross_entropy", "cross_entropy.cuh", work.columns, 1);
  step.definitions += fmt::format("using Kernel = CrossEntropy<Io, {}, {}, {}, {}>;",
                                  work.rows.rank(), loss_threads, members, contiguous);
  step.threads = loss_threads;
  step.resident_blocks = loss_blocks;
  step.grid = grid_of(ceil_div(work.rows.packets(), loss_threads / members));
  step.parameters.add_address({.kind = Place::Kind::fault});
  step.parameters.add(cross_entropy.ignored);
  work.space.add_layout(step, work.rows);
  work.space.add_index(step, work.length());
  work.space.add_index(step, stride);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
