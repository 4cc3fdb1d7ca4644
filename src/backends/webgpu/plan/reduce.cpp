// Reduce. Where one pass would leave the device idle, loop too long or outgrow a binding, it writes
// partial results, which are reduced in the same way.
#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"
#include "ir/mean.hpp"

namespace tenslet::webgpu {
namespace {

using Kind = ir::Reduce::Kind;

// In the order of their enumerations.
constexpr std::array kind_names{"sum", "mean", "max", "min", "argmax", "prod"};
constexpr std::array type_names{"f32", "i32", "i64"};

/// The most items that a thread adds one after another, so that a sum does not stall.
constexpr std::int64_t max_items_per_thread = 2048;
static_assert(max_items_per_thread <= max_rounds);
/// With fewer than this for each thread, combining costs more than loading.
constexpr std::int64_t min_items_per_thread = 8;
/// Neighbouring teams that keep columns read this many packets in a row.
constexpr std::int64_t widest_spacing = 32;

struct Reduction {
  Kind kind;
  ir::Expr prologue;
  /// What a mean divides by, and what it first multiplies each term by.
  float divisor;
  float gain = 1;

  ir::Type type() const { return prologue.code[prologue.results.front()].type; }
};

/// How the work on a slice is shared out.
struct Division {
  Teams teams;
  std::int64_t items = 0;
  std::int64_t part_items = 0;

  std::int64_t parts() const { return ceil_div(items, part_items); }
};

std::int64_t outputs_of(const Space& space, bool keeps_columns) {
  return space.count("kept") * (keeps_columns ? packets_in(space.count("column")) : 1);
}

Division divide(const Space& slice, const ir::Expr& prologue, bool keeps_columns,
                const Target& target) {
  const std::int64_t most_items =
      std::clamp<std::int64_t>(max_rounds / (1 + loop_rounds(prologue)), 1, max_items_per_thread);
  const std::int64_t outputs = outputs_of(slice, keeps_columns);
  const std::int64_t items =
      slice.count("reduced") * (keeps_columns ? 1 : packets_in(slice.count("column")));
  const std::int64_t spacing = keeps_columns ? power_of_two(outputs, widest_spacing) : 1;
  const std::int64_t members = power_of_two(items / min_items_per_thread, max_threads / spacing);
  const std::int64_t to_saturate = ceil_div(target.saturating_threads(), outputs * members);
  const std::int64_t parts =
      std::max(std::min(to_saturate, items / (2 * min_items_per_thread * members)),
               ceil_div(items, members * most_items));
  return {.teams = {members, spacing},
          .items = items,
          .part_items = round_up(ceil_div(items, parts), members)};
}

void add_pass(const Space& slice, const Reduction& reduction, const Division& division,
              bool keeps_columns, bool is_last, const Planning& planning) {
  const auto add_piece = [&](const Space& piece) {
    const std::int64_t outputs = outputs_of(piece, keeps_columns);
    Step& step =
        add_step(keeps_columns ? "reduce_columns" : "reduce", "reduce.wgsl", piece, planning);
    step.define("kind", kind_names[static_cast<std::size_t>(reduction.kind)]);
    step.define("type", type_names[static_cast<std::size_t>(reduction.type())]);
    step.define("keeps_columns", keeps_columns);
    step.define("is_last", is_last);
    add_expression(step, reduction.prologue);
    step.add_parameter("outputs", outputs);
    step.add_parameter("items", division.items);
    step.add_parameter("part_items", division.part_items);
    step.add_parameter("divisor", ir::word(reduction.divisor));
    step.add_parameter("gain", ir::word(reduction.gain));
    step.set_packets_per_thread(division.part_items / division.teams.members);
    step.set_teams(outputs * division.parts(), division.teams);
  };
  for_each_piece("reduce", slice, {"kept", keeps_columns ? "column" : ""}, planning, add_piece);
}

/// The space has the axes "kept" and "reduced", and the written operands of one output.
void add_reduction(Space space, const Reduction& reduction, const Planning& planning) {
  const std::string leader = std::ranges::max(space.operands, {}, [&](const Operand& operand) {
                               return operand.name.starts_with("input") ? space.span(operand) : 0;
                             }).name;
  space.simplify("kept", leader);
  space.simplify("reduced", leader);
  const std::int64_t kept_stride = space.stride(space.operand(leader), "kept");
  const std::int64_t reduced_stride = space.stride(space.operand(leader), "reduced");
  const bool keeps_columns =
      kept_stride != 0 && (reduced_stride == 0 || kept_stride < reduced_stride);
  space.separate(keeps_columns ? "kept" : "reduced", "column");
  space.add_axis("part");

  std::vector<Space> slices =
      slices_of("reduce", space, {"reduced", keeps_columns ? "" : "column"}, planning.target);
  std::vector<Division> divisions;
  std::int64_t parts = 0;
  for (const Space& slice : slices) {
    divisions.push_back(divide(slice, reduction.prologue, keeps_columns, planning.target));
    parts += divisions.back().parts();
  }
  if (parts == 1) return add_pass(space, reduction, divisions[0], keeps_columns, true, planning);

  space.axis("part").size = parts;
  const std::vector<std::size_t> layout =
      keeps_columns ? space.axes_of({"part", "kept", "column"}) : space.axes_of({"kept", "part"});
  const bool is_wide = reduction.type() == ir::Type::i64;
  const DType dtype = is_wide ? uint32 : ir::dtype_of(reduction.type());
  std::vector<Operand> partials{scratch_operand(space, "result", dtype, layout, planning)};
  if (is_wide) partials.push_back(scratch_operand(space, "result_high", dtype, layout, planning));
  if (reduction.kind == Kind::argmax) {
    partials.push_back(scratch_operand(space, "winner", uint32, layout, planning));
  }
  std::int64_t first = 0;
  for (std::size_t at = 0; at < slices.size(); ++at) {
    Space& slice = slices[at];
    slice.axis("part") = {.label = "part", .size = divisions[at].parts(), .first = first};
    first += divisions[at].parts();
    std::erase_if(slice.operands, std::mem_fn(&Operand::is_written));
    slice.operands.insert(slice.operands.end(), partials.begin(), partials.end());
    add_pass(slice, reduction, divisions[at], keeps_columns, false, planning);
  }

  std::erase_if(space.operands, std::not_fn(&Operand::is_written));
  for (Operand& partial : partials) {
    partial.name = partial.name == "winner"   ? "place"
                   : partial.name == "result" ? "input0"
                                              : "input0_high";
    partial.is_written = false;
    space.operands.push_back(std::move(partial));
  }
  space.relabel({"column"}, keeps_columns ? "kept" : "reduced");
  space.remove_axes("reduced");
  space.relabel({"part"}, "reduced");
  add_reduction(std::move(space),
                {reduction.kind, ir::Expr::identity(reduction.type()), reduction.divisor},
                planning);
}

/// The sum of nothing is zero, its product is one, and its mean is NaN.
void add_empty_reduction(const Reduction& reduction, const Planning& planning) {
  float value = reduction.kind == Kind::prod ? 1 : 0;
  if (reduction.kind == Kind::mean) value = std::numeric_limits<float>::quiet_NaN();
  ir::Map fill;
  fill.body.results = {fill.body.convert(fill.body.constant(value), reduction.type())};
  add_steps(fill, planning.with({}, planning.outputs));
}

}  // namespace

void add_steps(const ir::Reduce& reduce, const Planning& planning) {
  const Shape& shape = planning.inputs.front().shape;
  const Space::Run kept{"kept", shape.size() - reduce.axes};
  const Space::Run reduced{"reduced", reduce.axes};
  Space space;
  for (std::size_t at = 0; at < planning.inputs.size(); ++at) {
    add_values(space, numbered("input", at), planning.inputs[at], {kept, reduced});
  }
  const float gain = ir::mean_gain(space.count("reduced"));
  const Reduction reduction{reduce.kind, reduce.prologue,
                            static_cast<float>(space.count("reduced")) * gain, gain};
  if (space.count("reduced") == 0) return add_empty_reduction(reduction, planning);

  if (reduce.prologue.uses_position()) space.read("position", positions_in(shape), {kept, reduced});
  // Broadcast inputs may be longer than a shader counts, and places have them cut too.
  if (reduce.kind == Kind::argmax ||
      space.count("reduced") > std::numeric_limits<std::int32_t>::max()) {
    space.read("place", positions_in(shape.slice(kept.count, shape.size())), {reduced});
  }
  const View& output = planning.outputs.front();
  if (reduce.kind == Kind::argmax) {
    space.write("winner", words_of(output).front(), {kept});
  } else {
    add_values(space, "result", output, {kept}, true);
  }
  add_reduction(std::move(space), reduction, planning);
}

}  // namespace tenslet::webgpu
