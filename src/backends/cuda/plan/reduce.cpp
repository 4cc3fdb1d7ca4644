#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <utility>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/space.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ir/mean.hpp"

namespace tenslet::cuda {
namespace {

using Kind = ir::Reduce::Kind;

constexpr int threads = 256;
constexpr int warp_size = 32;
/// Packets that a thread loads in one batch.
constexpr int batch_packets = 4;
/// Up to this length, one thread takes a whole column.
constexpr int short_column = 16;

/// A grid with fewer blocks than this for each multiprocessor is split, until it has the second.
constexpr std::int64_t sparse_blocks = 4;
constexpr std::int64_t split_blocks = 16;
/// Up to this many blocks across, columns are split only into one wave, of the second for each.
constexpr std::int64_t narrow_blocks = 16;
constexpr int narrow_wave = 4;
/// Up to this many batches in a thread, a second launch would cost more than it saves.
constexpr std::int64_t unsplit_batches = 8;
constexpr std::int64_t min_split_batches = 2;
/// Splitting also bounds the chain of additions in a thread, and so its rounding error.
constexpr std::int64_t max_batches = 256;
constexpr std::int64_t max_grid_y = 65535;

/// One launch's worth of a reduction.
struct Pass {
  Kind kind;
  /// Gives the reducer's words: the value, after its label under argmax.
  ir::Expr prologue;
  std::vector<View> inputs;
  /// The labels' strides, where they are counted and not read.
  std::optional<Strides> counter;
  /// More than one only for sums that were joined.
  std::vector<View> outputs;
  /// Of a mean. The first pass applies the gain, and the last the divisor.
  float gain = 1;
  float divisor = 1;

  const Shape& shape() const { return inputs.front().shape; }
  const Shape& kept_shape() const { return outputs.front().shape; }
  ir::Type type_of(std::size_t result) const {
    return prologue.code[prologue.results[result]].type;
  }

  /// The operands, with `written` broadcast along the reduced axes.
  Space space(std::vector<View> written, std::int64_t reach = 0) const {
    for (View& view : written) view = broadcast_along_last(view, shape());
    return {inputs,
            written,
            {.uses_position = prologue.uses_position(), .counter = counter, .reach = reach}};
  }
};

/// How the threads share the work.
struct Tiling {
  /// The input that takes the most memory, whose order the walk follows.
  int leader = 0;
  bool along_kept = false;
  int width = 1;
  /// Threads that work on one output.
  int members = 1;
  int unroll = 1;
  /// Bits over the inputs that a thread loads once.
  unsigned held = 0;
  std::int64_t splits = 1;

  int kept_width() const { return along_kept ? width : 1; }
  int reduced_width() const { return along_kept ? 1 : width; }
  std::int64_t blocks(const Axes& kept) const {
    return ceil_div(kept.packets(kept_width()), threads / members);
  }
};

int batch_of(int width) { return width > 2 ? batch_packets : 2 * batch_packets; }

/// Few classes of length, since each is a kernel to compile. A thread runs the instructions of a
/// whole batch however few of its packets exist, so a short row gets no more threads than it fills.
int members_for_row(std::int64_t packets, int batch) {
  constexpr int small_team = 4;
  if (packets <= batch) return 1;
  if (ceil_div(packets, batch) <= small_team) return small_team;
  return packets <= 1024 ? warp_size : threads;
}

int members_for_column(std::int64_t length, std::int64_t kept_packets) {
  if (length <= short_column) return 1;
  // What lies in L2, as an earlier pass's sums do, is read soonest by many narrow blocks.
  constexpr int most_members = threads / 4;
  const bool needs_no_split = length <= unsplit_batches * batch_packets * most_members;
  if (length >= most_members && needs_no_split && kept_packets <= 1024) return most_members;
  // No more teams than there are packets, or threads would idle: 64 channels of halves are eight.
  const auto teams = static_cast<unsigned>(std::clamp<std::int64_t>(kept_packets, 4, warp_size));
  return threads / static_cast<int>(std::bit_ceil(teams));
}

std::int64_t splits_for(std::int64_t blocks, std::int64_t batches, bool along_kept,
                        const Target& target) {
  std::int64_t splits = ceil_div(batches, max_batches);
  if (blocks < sparse_blocks * target.multiprocessors && batches > unsplit_batches) {
    // A block of columns ends by combining many results, so it is given more to sum.
    const bool is_narrow = along_kept && blocks <= narrow_blocks;
    const std::int64_t wanted =
        (is_narrow ? narrow_wave : split_blocks) * target.multiprocessors / blocks;
    splits = std::max(splits, std::min(wanted, batches / min_split_batches));
  }
  return std::clamp<std::int64_t>(splits, 1, max_grid_y);
}

Tiling choose_tiling(const Pass& pass, const Target& target) {
  Tiling tiling;
  tiling.leader = static_cast<int>(std::ranges::max_element(pass.inputs, {}, &View::extent_bytes) -
                                   pass.inputs.begin());
  // Outputs are few, so an int64 does not narrow the loads. A packet has room for four, which are
  // then stored one by one.
  std::vector<View> outputs = pass.outputs;
  if (outputs.front().dtype == int64) outputs.front().dtype = int32;
  const Space space = pass.space(std::move(outputs));
  const Axes kept = space.axes(0, pass.kept_shape().size(), tiling.leader);
  const Axes reduced = space.axes(pass.kept_shape().size(), space.rank(), tiling.leader);

  const std::int64_t kept_stride = kept.stride(tiling.leader, -1);
  const bool is_columns = kept_stride != 0 && kept_stride < reduced.stride(tiling.leader, -1);
  tiling.along_kept = kept.packets() > 1 && (is_columns || reduced.packets() <= 1);
  if (reduced.packets() > short_column) {
    tiling.held = space.constant_inputs(reduced, reduced.rank());
  }
  if (tiling.along_kept) {
    tiling.width = space.packet_width(kept, tiling.leader);
    tiling.members = members_for_column(reduced.packets(), kept.packets(tiling.width));
  } else {
    tiling.width = space.packet_width(reduced, tiling.leader);
    tiling.members = members_for_row(reduced.packets(tiling.width), batch_of(tiling.width));
  }
  const bool is_short = reduced.packets(tiling.reduced_width()) <= batch_packets;
  tiling.unroll =
      space.limit_unroll(is_short ? batch_packets : batch_of(tiling.width),
                         tiling.along_kept ? kept : reduced, pass.prologue, tiling.held);
  const std::int64_t batches = ceil_div(reduced.packets(tiling.reduced_width()),
                                        std::int64_t{tiling.members} * tiling.unroll);
  tiling.splits = splits_for(tiling.blocks(kept), batches, tiling.along_kept, target);
  return tiling;
}

std::string reducer_of(const Pass& pass) {
  if (pass.outputs.size() > 1) return fmt::format("Sums<{}>", pass.outputs.size());
  // In the order of the enumeration.
  constexpr std::array names{"Sum", "Sum", "Max", "Min", "Argmax", "Product"};
  const ir::Type type = pass.type_of(pass.prologue.results.size() - 1);
  return fmt::format("{}<{}>", names[static_cast<std::size_t>(pass.kind)],
                     type_name(ir::dtype_of(type)));
}

Step make_step(const Pass& pass, const Tiling& tiling, const std::vector<View>& outputs,
               std::int64_t split_stride) {
  const Space space = pass.space(outputs, (tiling.splits - 1) * split_stride);
  const Axes kept = space.axes(0, pass.kept_shape().size(), tiling.leader);
  const Axes reduced = space.axes(pass.kept_shape().size(), space.rank(), tiling.leader);

  Step step = tiling.along_kept
                  ? space.begin_step("reduce_columns", "reduce.cuh", kept, tiling.width)
                  : space.begin_step("reduce_rows", "reduce.cuh", reduced, tiling.width, true);
  step.definitions += print_expr("Prologue", pass.prologue, {});
  step.definitions +=
      fmt::format("using Kernel = Reduce<Io, Prologue, {}, Along::{}, {}, {}, {}, {}, {}, {}>;",
                  reducer_of(pass), tiling.along_kept ? "kept" : "reduced", kept.rank(),
                  reduced.rank(), threads, tiling.members, tiling.unroll, tiling.held);
  step.grid = grid_of(tiling.blocks(kept));
  step.grid[1] = tiling.splits;
  step.threads = threads;
  // Left alone, joined sums may take too many registers for a whole wave to be resident.
  if (outputs.size() > 1 && tiling.along_kept && tiling.held != 0) {
    step.resident_blocks = narrow_wave;
  }
  space.add_layout(step, kept, tiling.kept_width());
  space.add_layout(step, reduced, tiling.reduced_width());
  space.add_index(step, split_stride);
  // Only whole rows may be taken in either order. Otherwise blocks walk memory together, forwards.
  if (tiling.along_kept || tiling.splits > 1) {
    step.parameters.add(std::uint32_t{0});
  } else {
    step.parameters.add_traversal();
  }
  step.parameters.add(pass.gain);
  step.parameters.add(tiling.splits == 1 ? pass.divisor : 1.0F);
  step.parameters.add_scalars(pass.prologue.scalar_count());
  return step;
}

void add_passes(const Pass& pass, const Planning& planning) {
  const Tiling tiling = choose_tiling(pass, planning.target);
  if (tiling.splits == 1) {
    planning.plan.steps.push_back(make_step(pass, tiling, pass.outputs, 0));
    return;
  }

  // Partial results have a last axis of splits. It is padded so that vectors stay aligned, and is
  // contiguous only if the threads that write lie along the reduced axes.
  constexpr std::int64_t padding = 4;
  Strides strides = contiguous_strides(pass.kept_shape());
  std::int64_t split_stride = 1;
  if (tiling.along_kept) {
    split_stride = round_up(element_count(pass.kept_shape()), padding);
  } else {
    for (std::int64_t& stride : strides) stride *= round_up(tiling.splits, padding);
  }
  Shape shape = pass.kept_shape();
  shape.push_back(tiling.splits);
  strides.push_back(split_stride);

  Pass next{.kind = pass.kind, .outputs = pass.outputs, .divisor = pass.divisor};
  std::vector<View> first_split;
  for (std::size_t result = 0; result < pass.prologue.results.size(); ++result) {
    const ir::Type type = pass.type_of(result);
    View partials = planning.plan.scratch(ir::dtype_of(type), shape, strides);
    next.inputs.push_back(partials);
    next.prologue.results.push_back(next.prologue.input(static_cast<int>(result), type));
    partials.shape = pass.kept_shape();
    partials.strides.erase(pass.kept_shape().size());
    first_split.push_back(partials);
  }
  planning.plan.steps.push_back(make_step(pass, tiling, first_split, split_stride));
  add_passes(next, planning);
}

}  // namespace

void add_steps(const ir::Reduce& reduce, const Planning& planning) {
  Pass pass{.kind = reduce.kind,
            .prologue = reduce.prologue,
            .inputs = {planning.inputs.begin(), planning.inputs.end()},
            .outputs = {planning.outputs.begin(), planning.outputs.end()}};
  const int kept_rank = pass.kept_shape().size();
  const Shape reduced = pass.shape().slice(kept_rank, pass.shape().size());
  if (reduce.kind == Kind::mean) {
    pass.gain = ir::mean_gain(element_count(reduced));
    pass.divisor = static_cast<float>(element_count(reduced)) * pass.gain;
  }
  if (reduce.kind == Kind::argmax) {
    Strides labels = contiguous_strides(reduced);
    for (int axis = 0; axis < kept_rank; ++axis) labels.insert(0, 0);
    pass.counter = labels;
    const ir::Value label =
        pass.prologue.input(static_cast<int>(pass.inputs.size()), ir::Type::i32);
    pass.prologue.results.insert(pass.prologue.results.begin(), label);
  }
  add_passes(pass, planning);
}

}  // namespace tenslet::cuda
