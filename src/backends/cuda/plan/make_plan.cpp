#include <variant>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/quantized.hpp"
#include "backends/cuda/plan/resident.hpp"
#include "backends/cuda/plan/windows.hpp"

namespace tenslet::cuda {
namespace {

// Past these, a kernel's operands no longer fit its registers, and two kernels are faster.
constexpr std::size_t max_fused_operands = 12;
constexpr std::size_t max_epilogue_inputs = 5;
constexpr std::size_t max_epilogue_outputs = 2;
constexpr std::size_t max_joined_sums = 3;

}  // namespace

Plan make_plan(const ir::Problem& problem, const Target& target, int choice) {
  Plan plan{.choice = choice, .inputs = problem.inputs.size()};
  for (const View& view : views_of(problem)) plan.extents.push_back(view.extent_bytes());
  common::plan_problem(problem, target, plan);
  return plan;
}

bool supports(const ir::Problem& problem, const Target& target) {
  if (std::holds_alternative<ir::Resident>(problem.primitive)) {
    return resident::supports(problem, target);
  }
  const bool is_quantized = std::holds_alternative<ir::QuantizedMatmul>(problem.primitive);
  if (is_quantized && !suits_quantized_matmul(problem, target)) return false;
  const auto* loss = std::get_if<ir::CrossEntropy>(&problem.primitive);
  if (loss != nullptr && loss->wants_gradient) return suits_loss_with_gradient(problem, target);
  if (is_quantized || std::holds_alternative<ir::Matmul>(problem.primitive) ||
      std::holds_alternative<ir::Conv>(problem.primitive)) {
    return problem.inputs.size() <= 2 + max_epilogue_inputs &&
           problem.outputs.size() <= max_epilogue_outputs;
  }
  if (std::holds_alternative<ir::Reduce>(problem.primitive) &&
      problem.outputs.size() > max_joined_sums) {
    return false;
  }
  return problem.inputs.size() + problem.outputs.size() <= max_fused_operands;
}

}  // namespace tenslet::cuda
