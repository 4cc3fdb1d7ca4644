// Softmax and Norm: a team for each row.
#include <algorithm>
#include <utility>

#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::webgpu {
namespace {

/// The most packets that a thread keeps in registers.
constexpr std::int64_t max_held = 8;
/// A team of this size combines without workgroup memory on most GPUs.
constexpr std::int64_t usual_subgroup = 32;
/// What a thread takes in each round of a row that is too long for registers.
constexpr std::int64_t streamed = 4;
constexpr std::int64_t passes = 3;

// No row is longer than a binding. That is 128 MiB where loops are capped, of halves at worst.
static_assert(passes * (Target().binding_bytes / 2) / (4 * streamed * max_threads) <= max_rounds);

Space rows_of(const View& x, const View& y) {
  Space space;
  space.read("x", x, {{"row", x.rank() - 1}, {"column"}});
  space.write("y", y, {{"row", x.rank() - 1}, {"column"}});
  return space;
}

Step& add_row_step(std::string name, std::string_view shader, const Space& piece,
                   const Planning& planning) {
  const std::int64_t packets = packets_in(piece.count("column"));
  const std::int64_t members = std::max(power_of_two(packets / 2, usual_subgroup),
                                        power_of_two(ceil_div(packets, max_held), max_threads));
  const std::int64_t held = round_up(ceil_div(packets, members), 2);
  const bool is_resident = held <= max_held;
  Step& step = planning.add_step(std::move(name), shader, piece);
  step.define("is_resident", is_resident);
  step.define("held", is_resident ? held : streamed);
  step.set_teams(piece.count("row"), {.members = members});
  return step;
}

}  // namespace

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

}  // namespace tenslet::webgpu
