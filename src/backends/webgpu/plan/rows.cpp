// Softmax, cross-entropy, quantizing, the norms and their gradients: a team for each row.
#include <algorithm>
#include <utility>

#include "backends/common/lowering.hpp"
#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"
#include "ir/fp8.hpp"
#include "ir/indexer.hpp"

namespace tenslet::webgpu {
namespace {

/// The most packets that a thread keeps in registers.
constexpr std::int64_t max_held = 8;
/// A team of this size combines without workgroup memory on most GPUs.
constexpr std::int64_t usual_subgroup = 32;
/// What a thread takes in each round of a row that is too long for registers.
constexpr std::int64_t streamed = 6;
/// The most that any shader makes over a row.
constexpr std::int64_t passes = 4;

// No row is longer than a binding. That is 128 MiB where loops are capped, of halves at worst.
static_assert(passes * (Target().binding_bytes / 2) / (4 * streamed * max_threads) <= max_rounds);

Space rows_of(const View& x, const View& y) {
  Space space;
  space.read("x", x, {{"row", x.rank() - 1}, {"column"}});
  space.write("y", y, {{"row", x.rank() - 1}, {"column"}});
  return space;
}

/// Sums the product of a gradient and the row that `others` normalise, or the gradient alone, over
/// all the axes but the last. `others` are x and the two `Moments` of shaders/moments.wgsl.
void add_parameter_gradient(const View& gradient, std::span<const View> others, const View& output,
                            const Planning& planning) {
  std::vector inputs{gradient};
  for (const View& view : others) inputs.push_back(broadcast_along_last(view, gradient.shape));
  ir::Expr terms = ir::Expr::identity(ir::Type::f32);
  if (!others.empty()) {
    const ir::Value x = terms.input(1, ir::Type::f32);
    const ir::Value quarter = terms.apply(ir::Op::multiply, x, terms.constant(0.25F));
    const ir::Value centred = terms.apply(ir::Op::subtract, quarter, terms.input(2, ir::Type::f32));
    const ir::Value y = terms.apply(ir::Op::multiply, centred, terms.input(3, ir::Type::f32));
    terms.results = {terms.apply(ir::Op::multiply, terms.results.front(), y)};
  }
  common::add_column_sums(terms, std::move(inputs), output, planning);
}

}  // namespace

Step& add_row_step(std::string name, std::string_view shader, const Space& piece,
                   const Planning& planning) {
  const std::int64_t packets = packets_in(piece.count("column"));
  const std::int64_t members = std::max(power_of_two(packets / 2, usual_subgroup),
                                        power_of_two(ceil_div(packets, max_held), max_threads));
  const std::int64_t held = round_up(ceil_div(packets, members), 2);
  const bool is_resident = held <= max_held;
  Step& step = add_step(std::move(name), shader, piece, planning);
  step.define("is_resident", is_resident);
  step.define("held", is_resident ? held : streamed);
  step.set_packets_per_thread(is_resident ? held : passes * held);
  step.set_teams(piece.count("row"), {.members = members});
  return step;
}

void add_steps(const ir::Softmax& softmax, const Planning& planning) {
  Space space = rows_of(planning.inputs.front(), planning.outputs.front());
  space.simplify("row", "x");
  for_each_piece("softmax", space, {"row"}, planning, [&](const Space& piece) {
    add_row_step("softmax", "softmax.wgsl", piece, planning).define("is_log", softmax.log);
  });
}

void add_steps(const ir::Norm& norm, const Planning& planning) {
  auto next = planning.inputs.begin();
  const Space::Run rows{"row", next->rank() - 1};
  const bool keeps_sum = planning.outputs.size() > 1;
  Space space = rows_of(*next++, planning.outputs.front());
  if (norm.has_residual) space.read("residual", *next++, {rows, {"column"}});
  if (norm.has_weight) space.read("weight", *next++, {{"column"}});
  if (norm.has_bias) space.read("bias", *next++, {{"column"}});
  if (keeps_sum) space.write("sum", planning.outputs[1], {rows, {"column"}});
  space.simplify("row", "x");

  const char* name = norm.centred ? "layer_norm" : "rms_norm";
  for_each_piece(name, space, {"row"}, planning, [&](const Space& piece) {
    Step& step = add_row_step(name, "norm.wgsl", piece, planning);
    step.define("is_centred", norm.centred);
    step.define("has_residual", norm.has_residual);
    step.define("has_weight", norm.has_weight);
    step.define("has_bias", norm.has_bias);
    step.define("keeps_sum", keeps_sum);
    step.add_scalars(1);
  });
}

void add_steps(const ir::Quantize& quantize, const Planning& planning) {
  const ir::Norm norm = quantize.norm.value_or(ir::Norm{});
  const View& data = planning.outputs.front();
  const Space::Run rows{"row", data.rank() - 1};
  const bool keeps_result = planning.outputs.size() > 2;
  Space space = rows_of(planning.inputs.front(), data);
  if (norm.has_weight) space.read("weight", planning.inputs[1], {{"column"}});
  if (norm.has_bias) space.read("bias", planning.inputs.back(), {{"column"}});
  space.write("scale", planning.outputs[1], {rows});
  if (keeps_result) space.write("result", planning.outputs[2], {rows, {"column"}});
  space.simplify("row", "x");

  for_each_piece("quantize", space, {"row"}, planning, [&](const Space& piece) {
    Step& step = add_row_step("quantize", "quantize.wgsl", piece, planning);
    step.define("limit", static_cast<std::int64_t>(ir::fp8_limit(data.dtype)));
    step.define("has_norm", quantize.norm.has_value());
    step.define("is_centred", norm.centred);
    step.define("has_weight", norm.has_weight);
    step.define("has_bias", norm.has_bias);
    step.define("keeps_result", keeps_result);
    step.add_scalars(quantize.norm ? 1 : 0);
  });
}

void add_steps(const ir::NormGradient& norm, const Planning& planning) {
  const View& x = planning.inputs[0];
  const View& gradient = planning.inputs[1];
  const Space::Run rows{"row", x.rank() - 1};
  Space space = rows_of(x, planning.outputs.front());
  space.read("gradient", gradient, {rows, {"column"}});
  if (norm.has_weight) space.read("weight", planning.inputs[2], {{"column"}});
  if (norm.has_addend) space.read("addend", planning.inputs.back(), {rows, {"column"}});
  std::vector normalised{x};
  if (norm.wants_weight) {
    for (const char* name : {"mean", "scale"}) {
      normalised.push_back(planning.plan.scratch(float32, x.shape.slice(0, -1)));
      space.write(name, normalised.back(), {rows});
    }
  }
  space.simplify("row", "x");

  for_each_piece("norm gradient", space, {"row"}, planning, [&](const Space& piece) {
    Step& step = add_row_step("norm_gradient", "norm_gradient.wgsl", piece, planning);
    step.define("is_centred", norm.centred);
    step.define("has_weight", norm.has_weight);
    step.define("has_addend", norm.has_addend);
    step.define("keeps_moments", norm.wants_weight);
    step.add_scalars(1);
  });
  if (norm.wants_weight)
    add_parameter_gradient(gradient, normalised, planning.outputs[1], planning);
  if (norm.wants_bias) add_parameter_gradient(gradient, {}, planning.outputs.back(), planning);
}

void add_steps(const ir::CrossEntropy& cross_entropy, const Planning& planning) {
  const Space::Run rows{"row", planning.inputs[1].rank()};
  Space space;
  space.read("x", planning.inputs[0], {rows, {"column"}});
  const std::int64_t index_words = add_words(space, "index", planning.inputs[1], {rows});
  space.write("loss", planning.outputs[0], {rows});
  space.write("reference", planning.outputs[1], {rows});
  space.write("log_total", planning.outputs[2], {rows});
  space.simplify("row", "x");
  for_each_piece("cross_entropy", space, {"row"}, planning, [&](const Space& piece) {
    Step& step = add_row_step("cross_entropy", "cross_entropy.wgsl", piece, planning);
    step.define("index_words", index_words);
    step.add_parameter("ignored_low", static_cast<std::uint32_t>(cross_entropy.ignored));
    step.add_parameter("ignored_high", cross_entropy.ignored >> 32);
    step.define("indexer", static_cast<std::int64_t>(ir::Indexer::cross_entropy));
    step.add_fault();
  });
}

}  // namespace tenslet::webgpu
