#include <algorithm>
#include <variant>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/gemm.hpp"
#include "backends/cuda/plan/quantized.hpp"
#include "backends/cuda/plan/resident.hpp"
#include "backends/cuda/plan/windows.hpp"
#include "base/shape.hpp"
#include "ir/second_product.hpp"

namespace tenslet::cuda {
namespace {

// Past these, a kernel's operands no longer fit its registers, and two kernels are faster.
constexpr std::size_t max_fused_operands = 12;
constexpr std::size_t max_epilogue_inputs = 5;
constexpr std::size_t max_epilogue_outputs = 2;
constexpr std::size_t max_joined_sums = 3;

/// Whether an epilogue would stall Hopper's tensor cores for longer than a Map takes. On an H200,
/// the gradient of a gated MLP, 16384 x 8192 x 2048, takes 1,305 us as one kernel. As two it takes
/// 1,200, and the Map can then rematerialize the hidden layer too.
bool moves_too_much(const ir::Problem& problem, const Target& target) {
  const auto* matmul = std::get_if<ir::Matmul>(&problem.primitive);
  if (matmul == nullptr || problem.outputs.size() < 2) return false;
  const auto is_large = [](const ir::Operand& input) {
    return input.strides[-1] != 0 && input.strides[-2] != 0 &&
           element_count(input.shape) >= 1 << 22;
  };
  return gemm_path(problem.inputs.front().dtype, matmul->settings, target) == KernelPath::sm90 &&
         std::count_if(problem.inputs.begin() + 2, problem.inputs.end(), is_large) > 1;
}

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
  if (ir::has_second_product(problem)) return suits_second_product(problem, target);
  if (moves_too_much(problem, target)) return false;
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
