// Softmax and Norm. A row is held on the chip where it fits, and is read once. Rows that are too
// long for that, or that lie across the grain of memory, go through Reduce and Map.
#include <algorithm>
#include <bit>
#include <utility>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/space.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

using ir::Op;
using Kind = ir::Reduce::Kind;

constexpr int warp_size = 32;
/// Short rows share a block of this size.
constexpr int min_row_threads = 128;
constexpr int max_row_threads = 512;
/// The packets of a row that one thread holds. It takes twice as many of one or two elements.
constexpr int packets_per_thread = 4;
/// Up to this length, one thread takes a whole row that lies across the grain.
constexpr int short_column = 16;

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

/// The operands of a kernel that works along the last axis.
struct Rows {
  Space space;
  Axes rows;
  Axes columns;

  Rows(std::span<const View> inputs, std::span<const View> outputs)
      : space(inputs, outputs, {}),
        rows(space.axes(0, space.rank() - 1, 0)),
        columns(space.axes(space.rank() - 1, space.rank(), 0)) {}

  std::int64_t length() const { return columns.size(0); }

  /// Whether the first input's neighbours in memory belong to different rows.
  bool across_grain() const {
    const std::int64_t pitch = rows.stride(0, -1);
    return rows.packets() > 1 && pitch != 0 && pitch < columns.stride(0, 0);
  }
};

/// A step that defines `Share`, the kernel's `Row`, if the rows fit in registers. Unless the length
/// is `fixed` in the source, that depends only on the next power of two.
std::optional<Step> begin_register_step(const Rows& work, const std::string& name, bool fixed) {
  const int width = work.space.packet_width(work.columns, work.space.first_output());
  std::int64_t packets = work.columns.packets(width);
  if (!fixed) packets = next_power_of_two(packets);

  std::int64_t members = 1;
  if (!work.across_grain()) {
    const int most = width > 2 ? packets_per_thread : 2 * packets_per_thread;
    members = next_power_of_two(
        std::max(std::min<std::int64_t>(packets, warp_size), ceil_div(packets, most)));
    if (members > max_row_threads) return std::nullopt;
  } else if (work.length() > short_column) {
    return std::nullopt;
  }

  Step step = work.space.begin_step(name + "_registers", name + ".cuh", work.columns, width);
  step.threads = std::max(min_row_threads, static_cast<int>(members));
  step.definitions +=
      fmt::format("using Share = Row<Io, {}, {}, {}, {}, {}>;\n", work.rows.rank(), step.threads,
                  members, ceil_div(packets, members), fixed ? work.length() : 0);
  step.grid = grid_of(ceil_div(work.rows.packets(), step.threads / members));
  work.space.add_layout(step, work.rows);
  work.space.add_layout(step, work.columns, width);
  step.parameters.align(alignof(std::uint64_t));
  return step;
}

bool suits_long_softmax(const Rows& work, const Target& target) {
  const bool is_contiguous = work.columns.stride(0, 0) == 1 && work.columns.stride(1, 0) == 1;
  const bool fills_device = 2 * work.rows.packets() >= target.multiprocessors;
  return is_contiguous && work.length() <= (fills_device ? max_long_row : max_lone_row);
}

Step long_softmax_step(const Rows& work, bool log, const Target& target) {
  constexpr int packet_bytes = ir::max_alignment;
  // A row that starts off a boundary covers one packet more. Two blocks must always fit.
  const std::int64_t row_bytes = work.length() * work.space.element_bytes();
  const auto capacity = static_cast<int>(
      std::min<std::int64_t>(ceil_div(row_bytes, packet_bytes) + 1,
                             (target.shared_bytes / 2 - reserved_shared_bytes) / packet_bytes));

  Step step = work.space.begin_step("softmax_long", "softmax.cuh", work.columns, 1);
  step.threads = row_bytes <= small_long_row_bytes ? small_long_threads : long_threads;
  step.resident_blocks = 2 * long_threads / step.threads;
  step.shared_bytes = capacity * packet_bytes;
  step.definitions += fmt::format("using Kernel = LongSoftmax<Io, {}, {}, {}>;", work.rows.rank(),
                                  step.threads, log);
  step.grid = grid_of(work.rows.packets());
  work.space.add_layout(step, work.rows);
  step.parameters.add(static_cast<int>(work.length()));
  step.parameters.add(capacity);
  return step;
}

/// Builds one expression over views of one shape, and runs it in stages. The results of a
/// reduction along the last axis become another of its inputs.
class Stages {
 public:
  explicit Stages(const Planning& planning) : planning_(planning) {}

  ir::Value read(const View& view) {
    inputs_.push_back(view);
    return expr_.input(static_cast<int>(inputs_.size()) - 1, ir::Type::f32);
  }

  ir::Value scalar(int number) { return expr_.scalar(number, ir::Type::f32); }
  ir::Value constant(float value) { return expr_.constant(value); }
  ir::Value apply(Op op, ir::Value a, ir::Value b = 0) { return expr_.apply(op, a, b); }

  ir::Value reduce(Kind kind, ir::Value value) {
    const Shape shape = inputs_.front().shape;
    const Shape kept = shape.slice(0, shape.size() - 1);
    const View result = planning_.plan.scratch(float32, kept, contiguous_strides(kept));
    expr_.results = {value};
    add_steps(ir::Reduce{.kind = kind, .axes = 1, .prologue = expr_},
              {planning_.target, planning_.plan, inputs_, {&result, 1}});
    return read(broadcast_along_last(result, shape));
  }

  /// Stores the first of `results` in the planning's outputs.
  void finish(std::vector<ir::Value> results) {
    results.resize(planning_.outputs.size());
    expr_.results = std::move(results);
    add_steps(ir::Map{expr_}, {planning_.target, planning_.plan, inputs_, planning_.outputs});
  }

 private:
  const Planning& planning_;
  std::vector<View> inputs_;
  ir::Expr expr_;
};

void add_staged_softmax(bool log, const Planning& planning) {
  Stages stages(planning);
  const ir::Value x = stages.read(planning.inputs.front());
  const ir::Value shifted = stages.apply(Op::subtract, x, stages.reduce(Kind::max, x));
  const ir::Value power = stages.apply(Op::exp, shifted);
  const ir::Value sum = stages.reduce(Kind::sum, power);
  stages.finish({log ? stages.apply(Op::subtract, shifted, stages.apply(Op::log, sum))
                     : stages.apply(Op::divide, power, sum)});
}

void add_staged_norm(const ir::Norm& norm, std::span<const View> inputs, const Planning& planning) {
  Stages stages(planning);
  const auto read_sum = [&](bool first_column) {
    const auto read = [&](View view) {
      if (first_column) view.strides[-1] = 0;
      return stages.read(view);
    };
    const ir::Value x = read(inputs[0]);
    return norm.has_residual ? stages.apply(Op::add, x, read(inputs[1])) : x;
  };
  const ir::Value sum = read_sum(false);
  // Measured from the row's first element, the mean is rounded in proportion to the row's spread.
  ir::Value value = norm.centred ? stages.apply(Op::subtract, sum, read_sum(true)) : sum;

  // Large rows are shrunk, so that their squares do not overflow.
  ir::Value peak = stages.reduce(Kind::max, stages.apply(Op::abs, value));
  peak = stages.apply(Op::maximum, peak, stages.constant(1));
  peak = stages.apply(Op::minimum, peak, stages.constant(0x1p100F));
  const ir::Value shrink = stages.apply(Op::divide, stages.constant(1), peak);
  const ir::Value epsilon =
      stages.apply(Op::multiply, stages.apply(Op::multiply, stages.scalar(0), shrink), shrink);
  value = stages.apply(Op::multiply, value, shrink);

  if (norm.centred) value = stages.apply(Op::subtract, value, stages.reduce(Kind::mean, value));
  const ir::Value variance = stages.reduce(Kind::mean, stages.apply(Op::multiply, value, value));
  const ir::Value scale = stages.apply(Op::rsqrt, stages.apply(Op::add, variance, epsilon));
  value = stages.apply(Op::multiply, value, scale);
  if (norm.has_weight) {
    value = stages.apply(Op::multiply, value, stages.read(inputs[norm.has_residual ? 2 : 1]));
  }
  if (norm.has_bias) value = stages.apply(Op::add, value, stages.read(inputs.back()));
  stages.finish({value, sum});
}

}  // namespace

void add_steps(const ir::Softmax& softmax, const Planning& planning) {
  const Rows work(planning.inputs, planning.outputs);
  if (std::optional<Step> step = begin_register_step(work, "softmax", false)) {
    step->definitions += fmt::format("using Kernel = Softmax<Share, {}>;", softmax.log);
    planning.plan.steps.push_back(std::move(*step));
  } else if (suits_long_softmax(work, planning.target)) {
    planning.plan.steps.push_back(long_softmax_step(work, softmax.log, planning.target));
  } else {
    add_staged_softmax(softmax.log, planning);
  }
}

void add_steps(const ir::Norm& norm, const Planning& planning) {
  std::vector<View> inputs(planning.inputs.begin(), planning.inputs.end());
  const Shape shape = inputs.front().shape;
  for (View& view : inputs) {
    while (view.strides.size() < shape.size()) view.strides.insert(0, 0);
    view.shape = shape;
  }
  if (std::optional<Step> step = begin_register_step({inputs, planning.outputs}, "norm", true)) {
    step->definitions += fmt::format("using Kernel = Norm<Share, {}, {}, {}, {}>;", norm.centred,
                                     norm.has_residual, norm.has_weight, norm.has_bias);
    step->parameters.add_scalar(0);
    planning.plan.steps.push_back(std::move(*step));
  } else {
    add_staged_norm(norm, inputs, planning);
  }
}

}  // namespace tenslet::cuda
