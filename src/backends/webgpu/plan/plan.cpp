#include <algorithm>
#include <utility>
#include <variant>

#include "backends/webgpu/plan/planning.hpp"
#include "backends/webgpu/plan/windows.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"

namespace tenslet::webgpu {
namespace {

// Past these, a kernel's operands no longer fit its registers, and two kernels are faster.
constexpr std::size_t max_fused_operands = 12;
constexpr std::size_t max_matmul_operands = 7;
/// An epilogue is repeated for each of a thread's results, so a long one swamps the compiler.
constexpr std::size_t max_epilogue_length = 48;

}  // namespace

Step& Planning::add_step(std::string name, std::string_view shader, const Space& piece) const {
  return plan.steps.emplace_back(std::move(name), shader, piece, target);
}

Operand Planning::scratch(const Space& space, std::string name, DType dtype,
                          const std::vector<std::size_t>& axes) const {
  Operand made{.name = std::move(name),
               .dtype = dtype,
               .place = {.kind = Place::Kind::workspace, .offset = plan.workspace_bytes},
               .strides = std::vector<std::int64_t>(space.axes.size()),
               .is_written = true};
  std::int64_t elements = 1;
  for (std::size_t at = axes.size(); at-- > 0;) {
    const std::int64_t size = space.axes[axes[at]].size;
    if (size == 1) continue;
    made.strides[axes[at]] = elements;
    elements *= elements == 1 ? round_up(size, 4) : size;
  }
  plan.workspace_bytes +=
      round_up(elements * static_cast<std::int64_t>(size_of(dtype)), binding_alignment);
  return made;
}

View Planning::scratch_view(DType dtype, const Shape& shape) const {
  View made{{.dtype = dtype, .shape = shape, .strides = contiguous_strides(shape)},
            {.kind = Place::Kind::workspace, .offset = plan.workspace_bytes}};
  plan.workspace_bytes += round_up(made.extent_bytes(), binding_alignment);
  return made;
}

Plan make_plan(const ir::Problem& problem, const Target& target) {
  std::vector<View> views;
  for (const auto* operands : {&problem.inputs, &problem.outputs}) {
    for (const ir::Operand& operand : *operands) {
      // A compiled function is planned before its memory is allocated.
      require<OutOfMemoryError>(operand.extent_bytes() <= target.buffer_bytes,
                                "out of memory: a tensor of {} bytes is past this WebGPU device's "
                                "limit of {} for one buffer",
                                operand.extent_bytes(), target.buffer_bytes);
      views.push_back({operand, {.operand = static_cast<int>(views.size())}});
    }
  }
  Plan plan;
  const Planning planning{.target = target,
                          .plan = plan,
                          .inputs = std::span(views).first(problem.inputs.size()),
                          .outputs = std::span(views).last(problem.outputs.size())};
  std::visit(
      [&](const auto& primitive) {
        if constexpr (requires { add_steps(primitive, planning); }) {
          add_steps(primitive, planning);
        } else {
          fail<UnsupportedError>("webgpu: no kernel runs this operation");
        }
      },
      problem.primitive);
  return plan;
}

bool supports(const ir::Problem& problem, const Target& target) {
  const std::size_t operands = problem.inputs.size() + problem.outputs.size();
  if (std::holds_alternative<ir::Matmul>(problem.primitive) ||
      std::holds_alternative<ir::Conv>(problem.primitive)) {
    return operands <= max_matmul_operands &&
           ir::expression_of(problem.primitive)->code.size() <= max_epilogue_length;
  }
  if (const auto* norm = std::get_if<ir::NormGradient>(&problem.primitive)) {
    return !norm->wants_sums && !norm->wants_result;
  }
  if (const auto* loss = std::get_if<ir::CrossEntropy>(&problem.primitive)) {
    return !loss->wants_gradient;
  }
  const bool reduces = std::holds_alternative<ir::Reduce>(problem.primitive);
  if (reduces && problem.outputs.size() > 1) return false;
  // A partial argmax writes one more than the whole does.
  const std::size_t spare = reduces ? 1 : 0;
  return operands + spare <= std::min<std::size_t>(max_fused_operands, target.storage_buffers);
}

}  // namespace tenslet::webgpu
