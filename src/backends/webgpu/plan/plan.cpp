#include <algorithm>
#include <utility>
#include <variant>

#include "backends/webgpu/plan/planning.hpp"
#include "backends/webgpu/plan/windows.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/second_product.hpp"

namespace tenslet::webgpu {
namespace {

// Past these, a kernel's operands no longer fit its registers, and two kernels are faster.
constexpr std::size_t max_fused_operands = 12;
constexpr std::size_t max_matmul_operands = 7;
/// An epilogue is repeated for each of a thread's results, so a long one swamps the compiler.
constexpr std::size_t max_epilogue_length = 48;

// A binding may start at any scratch memory.
static_assert(runtime::block_alignment % binding_alignment == 0);

}  // namespace

Step& add_step(std::string name, std::string_view shader, const Space& piece,
               const Planning& planning) {
  return planning.plan.steps.emplace_back(std::move(name), shader, piece, planning.target);
}

Operand scratch_operand(const Space& space, std::string name, DType dtype,
                        const std::vector<std::size_t>& axes, const Planning& planning) {
  Operand made{.name = std::move(name),
               .dtype = dtype,
               .strides = std::vector<std::int64_t>(space.axes.size()),
               .is_written = true};
  std::int64_t elements = 1;
  for (std::size_t at = axes.size(); at-- > 0;) {
    const std::int64_t size = space.axes[axes[at]].size;
    if (size == 1) continue;
    made.strides[axes[at]] = elements;
    elements *= elements == 1 ? round_up(size, 4) : size;
  }
  made.place = planning.plan.reserve(elements * static_cast<std::int64_t>(size_of(dtype)));
  return made;
}

Plan make_plan(const ir::Problem& problem, const Target& target) {
  // A compiled function is planned before its memory is allocated.
  for (const View& view : common::views_of(problem)) {
    require<OutOfMemoryError>(view.extent_bytes() <= target.buffer_bytes,
                              "out of memory: a tensor of {} bytes is past this WebGPU device's "
                              "limit of {} for one buffer",
                              view.extent_bytes(), target.buffer_bytes);
  }
  Plan plan;
  common::plan_problem(problem, target, plan);
  for (Step& step : std::exchange(plan.steps, {})) std::move(step).append_bounded(plan.steps);
  return plan;
}

bool supports(const ir::Problem& problem, const Target& target) {
  if (std::holds_alternative<ir::Resident>(problem.primitive)) return true;
  if (ir::is_optional(problem.primitive) || ir::has_second_product(problem)) return false;
  const std::size_t operands = problem.inputs.size() + problem.outputs.size();
  if (std::holds_alternative<ir::Matmul>(problem.primitive) ||
      std::holds_alternative<ir::QuantizedMatmul>(problem.primitive) ||
      std::holds_alternative<ir::Conv>(problem.primitive)) {
    const ir::Expr& epilogue = *ir::expression_of(problem.primitive);
    return operands <= max_matmul_operands && epilogue.code.size() <= max_epilogue_length &&
           loop_rounds(epilogue) == 0;
  }
  if (const auto* norm = std::get_if<ir::NormGradient>(&problem.primitive)) {
    return !norm->wants_sums && !norm->wants_result;
  }
  if (const auto* loss = std::get_if<ir::CrossEntropy>(&problem.primitive)) {
    return !loss->wants_gradient;
  }
  // A partial argmax writes its values beside its positions, and those of i64 as two operands.
  std::size_t spare = 0;
  if (const auto* reduce = std::get_if<ir::Reduce>(&problem.primitive)) {
    if (problem.outputs.size() > 1) return false;
    spare = reduce->prologue.uses_i64() ? 2 : 1;
  }
  return operands + spare <= std::min<std::size_t>(max_fused_operands, target.storage_buffers);
}

}  // namespace tenslet::webgpu
