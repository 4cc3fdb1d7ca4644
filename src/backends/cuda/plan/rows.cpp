// Softmax and Norm.
#include "backends/cuda/plan/rows.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/common/lowering.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

using ir::Op;
using Kind = ir::Reduce::Kind;

constexpr int max_row_threads = 512;
/// The packets of a row that one thread holds. It takes twice as many of one or two elements.
constexpr int packets_per_thread = 4;

/// Rows up to this size get the smaller block, so that more of them share a multiprocessor.
constexpr int small_long_row_bytes = 48 << 10;
constexpr int small_long_threads = 256;
constexpr int long_threads = 512;
/// Past this length, rows too few to occupy half of the multiprocessors are better split.
constexpr std::int64_t max_lone_row = 1 << 17;
constexpr std::int64_t max_long_row = 1 << 22;
/// What the system and the reductions take of a block's shared memory.
constexpr int reserved_shared_bytes = 1280;

std::int64_t next_power_of_two(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

void add_multipass_softmax(bool log, const Planning& planning) {
  MultiPass passes(planning);
  const ir::Value x = passes.read(planning.inputs.front());
  const ir::Value shifted = passes.apply(Op::subtract, x, passes.reduce(Kind::max, x));
  const ir::Value power = passes.apply(Op::exp, shifted);
  const ir::Value sum = passes.reduce(Kind::sum, power);
  passes.finish({log ? passes.apply(Op::subtract, shifted, passes.apply(Op::log, sum))
                     : passes.apply(Op::divide, power, sum)},
                planning.outputs);
}

void add_multipass_norm(const ir::Norm& norm, std::span<const View> inputs,
                        const Planning& planning) {
  MultiPass passes(planning);
  const std::span<const View> terms = inputs.first(norm.has_residual ? 2 : 1);
  ir::Value value = passes.standardize(terms, norm.centred).value;
  if (norm.has_weight) {
    value = passes.apply(Op::multiply, value, passes.read(inputs[terms.size()]));
  }
  if (norm.has_bias) value = passes.apply(Op::add, value, passes.read(inputs.back()));
  passes.finish({value, passes.read_sum(terms)}, planning.outputs);
}

}  // namespace

std::optional<RowPartition> Rows::partition(bool fixed) const {
  const int width = space.packet_width(columns, space.first_output());
  std::int64_t packets = columns.packets(width);
  if (!fixed) packets = next_power_of_two(packets);

  std::int64_t members = 1;
  if (!is_column_major()) {
    const int most = width > 2 ? packets_per_thread : 2 * packets_per_thread;
    members = next_power_of_two(
        std::max(std::min<std::int64_t>(packets, warp_size), ceil_div(packets, most)));
    if (members > max_row_threads) return std::nullopt;
  } else if (length() > short_column) {
    return std::nullopt;
  }
  return RowPartition{.width = width,
                      .members = static_cast<int>(members),
                      .iterations = static_cast<int>(ceil_div(packets, members)),
                      .length = fixed ? length() : 0};
}

Step Rows::begin_register_step(const std::string& name, const RowPartition& partition,
                               int threads) const {
  Step step = space.begin_step(name + "_registers", name + ".cuh", columns, partition.width);
  step.threads = std::max(threads, partition.members);
  step.definitions +=
      fmt::format("using Partition = Row<Io, {}, {}, {}, {}, {}>;\n", rows.rank(), step.threads,
                  partition.members, partition.iterations, partition.length);
  step.grid = grid_of(ceil_div(rows.packets(), step.threads / partition.members));
  space.add_layout(step, rows);
  space.add_layout(step, columns, partition.width);
  step.parameters.align(alignof(std::uint64_t));
  return step;
}

bool Rows::suits_long_step(int output, const Target& target) const {
  const bool is_contiguous = columns.stride(0, 0) == 1 && columns.stride(output, 0) == 1;
  const bool fills_device = 2 * rows.packets() >= target.multiprocessors;
  return is_contiguous && length() <= (fills_device ? max_long_row : max_lone_row);
}

Step Rows::begin_long_step(const std::string& name, DType dtype, const Target& target) const {
  constexpr int packet_bytes = ir::max_alignment;
  // A row that starts off a boundary covers one packet more. Two blocks must always fit.
  const std::int64_t row_bytes = length() * static_cast<std::int64_t>(size_of(dtype));
  const auto capacity = static_cast<int>(
      std::min<std::int64_t>(ceil_div(row_bytes, packet_bytes) + 1,
                             (target.shared_bytes / 2 - reserved_shared_bytes) / packet_bytes));

  Step step = space.begin_step(name + "_long", name + ".cuh", columns, 1);
  step.threads = row_bytes <= small_long_row_bytes ? small_long_threads : long_threads;
  step.resident_blocks = 2 * long_threads / step.threads;
  step.shared_bytes = capacity * packet_bytes;
  step.grid = grid_of(rows.packets());
  space.add_layout(step, rows);
  step.parameters.add(static_cast<int>(length()));
  step.parameters.add(capacity);
  return step;
}

ir::Value MultiPass::read(const View& view) {
  const auto is_same = [&](const View& other) {
    return other.place == view.place && other.strides == view.strides;
  };
  const auto number = std::ranges::find_if(inputs_, is_same) - inputs_.begin();
  if (number == std::ssize(inputs_)) inputs_.push_back(view);
  return expr_.input(static_cast<int>(number), ir::Type::f32);
}

ir::Value MultiPass::reduce(Kind kind, ir::Value value) {
  const Shape shape = inputs_.front().shape;
  const Shape kept = shape.slice(0, shape.size() - 1);
  const View result = planning_.plan.scratch(float32, kept);
  expr_.results = {value};
  add_steps(ir::Reduce{.kind = kind, .axes = 1, .prologue = expr_},
            planning_.with(inputs_, {&result, 1}));
  return read(broadcast_along_last(result, shape));
}

ir::Value MultiPass::read_sum(std::span<const View> terms, bool first_column) {
  View last = terms.back();
  if (first_column) last.strides[-1] = 0;
  if (terms.size() == 1) return read(last);
  const ir::Value others = read_sum(terms.first(terms.size() - 1), first_column);
  return apply(Op::add, others, read(last));
}

MultiPass::Standardized MultiPass::standardize(std::span<const View> terms, bool centred) {
  // Halved, no two elements are too far apart to subtract.
  const ir::Value half = expr_.constant(0.5F);
  ir::Value value = apply(Op::multiply, read_sum(terms), half);
  // Measured from the row's first element, the mean is rounded in proportion to the row's spread.
  if (centred) value = apply(Op::subtract, value, apply(Op::multiply, read_sum(terms, true), half));

  // Large rows are shrunk, so that their squares do not overflow.
  const ir::Value one = expr_.constant(1.0F);
  ir::Value absmax = apply(Op::maximum, reduce(Kind::max, apply(Op::abs, value)), one);
  absmax = apply(Op::minimum, absmax, expr_.constant(0x1p100F));
  const ir::Value shrink = apply(Op::divide, one, absmax);
  const ir::Value unit = apply(Op::multiply, shrink, half);
  const ir::Value epsilon =
      apply(Op::multiply, apply(Op::multiply, expr_.scalar(0, ir::Type::f32), unit), unit);
  value = apply(Op::multiply, value, shrink);

  if (centred) value = apply(Op::subtract, value, reduce(Kind::mean, value));
  const ir::Value variance = reduce(Kind::mean, apply(Op::multiply, value, value));
  const ir::Value scale = apply(Op::rsqrt, apply(Op::add, variance, epsilon));
  return {apply(Op::multiply, value, scale), apply(Op::multiply, scale, unit)};
}

void MultiPass::sum_rows(ir::Value value, const View& output) {
  expr_.results = {value};
  common::add_column_sums(expr_, inputs_, output, planning_);
}

void MultiPass::finish(std::vector<ir::Value> results, std::span<const View> outputs) {
  results.resize(outputs.size());
  expr_.results = std::move(results);
  add_steps(ir::Map{expr_}, planning_.with(inputs_, outputs));
}

void add_steps(const ir::Softmax& softmax, const Planning& planning) {
  const Rows work(planning.inputs, planning.outputs);
  if (const std::optional<RowPartition> partition = work.partition(false)) {
    Step step = work.begin_register_step("softmax", *partition, min_row_threads);
    step.definitions += fmt::format("using Kernel = Softmax<Partition, {}>;", softmax.log);
    step.parameters.add_traversal();
    planning.plan.steps.push_back(std::move(step));
  } else if (work.suits_long_step(work.space.first_output(), planning.target)) {
    Step step = work.begin_long_step("softmax", planning.inputs.front().dtype, planning.target);
    step.definitions += fmt::format("using Kernel = LongSoftmax<Io, {}, {}, {}>;", work.rows.rank(),
                                    step.threads, softmax.log);
    planning.plan.steps.push_back(std::move(step));
  } else {
    add_multipass_softmax(softmax.log, planning);
  }
}

void add_steps(const ir::Norm& norm, const Planning& planning) {
  const std::vector<View> inputs = broadcast_to_first(planning.inputs);
  const Rows work(inputs, planning.outputs);
  const std::optional<RowPartition> partition = work.partition(true);
  if (!partition) return add_multipass_norm(norm, inputs, planning);
  Step step = work.begin_register_step("norm", *partition, min_row_threads);
  step.definitions += fmt::format("using Kernel = Norm<Partition, {}, {}, {}, {}>;", norm.centred,
                                  norm.has_residual, norm.has_weight, norm.has_bias);
  step.parameters.add_traversal();
  step.parameters.add_scalar(0);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
