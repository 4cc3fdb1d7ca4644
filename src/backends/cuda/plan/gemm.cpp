#include "backends/cuda/plan/gemm.hpp"

#include <cmath>
#include <utility>

#include "backends/cuda/plan/print.hpp"
#include "base/arithmetic.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

/// The name of an `Access` of kernels/epilogue.cuh.
std::string_view access_of(const View& view, int width, bool is_input) {
  const int bytes = width * static_cast<int>(size_of(view.dtype));
  if (is_input && view.strides[-1] == 0) return "uniform";
  const bool dense = width > 1 && size_of(view.dtype) > 1 && view.shape[-1] % width == 0 &&
                     rows_align_to(view, bytes);
  return dense ? "dense" : "strided";
}

std::string print_operands(std::span<const View> views, int width, unsigned staged, bool inputs) {
  std::string list;
  for (std::size_t at = 0; at < views.size(); ++at) {
    const View& view = views[at];
    list += fmt::format("{}EpilogueOperand<{}, Access::{}, {}>", at > 0 ? ", " : "",
                        type_name(view.dtype),
                        (staged >> at & 1) != 0 ? "staged" : access_of(view, width, inputs),
                        inputs && view.strides[-2] == 0);
  }
  return fmt::format("TypeList<{}>", list);
}

void add_matrix(Parameters& parameters, const View& view) {
  parameters.add_address(view.place);
  parameters.add(view.strides[-2]);
  parameters.add(view.strides[-1]);
  for (int axis = 0; axis < max_batch_rank; ++axis) {
    parameters.add(axis + 2 < view.rank() ? view.strides[-3 - axis] : 0);
  }
}

}  // namespace

std::int64_t Gemm::batches() const { return element_count(a.shape.slice(0, -2)); }

std::int64_t Gemm::tiles(int tile_m, int tile_n) const {
  return batches() * ceil_div(m(), tile_m) * ceil_div(n(), tile_n);
}

std::int64_t Gemm::steps(int tile_k) const {
  const std::int64_t taps = patches && patches->weights ? patches->taps[0] * patches->taps[1] : 1;
  return taps * ceil_div(ceil_div(k(), tile_k), splits) + second_steps(tile_k);
}

std::int64_t Gemm::second_steps(int tile_k) const {
  return second ? ceil_div(second->front().shape[-1], tile_k) : 0;
}

Gemm flipped(Gemm gemm) {
  std::swap(gemm.a, gemm.b);
  if (gemm.second) std::swap(gemm.second->front(), gemm.second->back());
  for (View& view : gemm.operands) view = transposed(view);
  return gemm;
}

bool is_k_major(const View& operand) {
  if (has_aligned_rows(operand)) return true;
  if (has_aligned_rows(transposed(operand))) return false;
  return operand.shape[-2] == 1 ||
         (operand.shape[-1] > 1 && operand.strides[-1] <= operand.strides[-2]);
}

View as_stored(const View& operand) { return is_k_major(operand) ? operand : transposed(operand); }

ConfigPrinter epilogue_config(const ir::Expr& epilogue, std::span<const View> operands, int width,
                              unsigned staged) {
  const std::size_t inputs = operands.size() - epilogue.results.size();
  ConfigPrinter config;
  config.declare(print_expr("Expression", epilogue, operands.subspan(inputs)))
      .type("Body", "Expression")
      .type("Inputs", print_operands(operands.first(inputs), width, staged, true))
      .type("Outputs", print_operands(operands.subspan(inputs), width, staged >> inputs, false));
  return config;
}

unsigned vectorized_outputs(const ir::Expr& epilogue, std::span<const View> operands) {
  unsigned bits = 0;
  for (std::size_t at = operands.size() - epilogue.results.size(); at < operands.size(); ++at) {
    const View& output = operands[at];
    if (size_of(output.dtype) == 2 && output.shape[-1] % 8 == 0 && has_aligned_rows(output))
      bits |= 1U << at;
  }
  return bits;
}

void add_epilogue_parameters(Parameters& parameters, const ir::Expr& epilogue,
                             std::span<const View> operands) {
  for (const View& view : operands) add_matrix(parameters, view);
  parameters.add_scalars(epilogue.scalar_count());
}

ConfigPrinter gemm_config(const Gemm& gemm, const GemmTile& tile, int width, unsigned staged) {
  ConfigPrinter config = epilogue_config(*gemm.epilogue, gemm.operands, width, staged);
  config.type("ElementA", type_name(gemm.a.dtype))
      .type("ElementB", type_name(gemm.b.dtype))
      .flag("a_is_patches", gemm.a_is_patches())
      .flag("b_is_patches", gemm.b_is_patches())
      .flag("splits_k", gemm.splits > 1)
      .flag("a_k_major", is_k_major(gemm.a))
      .flag("b_k_major", is_k_major(gemm.b))
      .number("batch_rank", gemm.batch_rank())
      .number("tile_m", tile.m)
      .number("tile_n", tile.n)
      .number("tile_k", tile.k);
  return config;
}

double soft_maximum(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) sum += std::pow(limit, 6);
  return std::pow(sum, 1.0 / 6);
}

std::string_view gemm_kind(const Gemm& gemm) { return gemm.patches ? "conv" : "gemm"; }

void add_problem(Parameters& parameters, const Gemm& gemm, const GemmTile& tile,
                 std::int64_t concurrent, const Target& target) {
  // The tiles in flight read least when they cover a square. But if all of b stays in L2, going
  // along the rows is up to a tenth faster.
  const auto b_bytes =
      gemm.n() * gemm.steps(tile.k) * tile.k * static_cast<std::int64_t>(size_of(gemm.b.dtype));
  const std::int64_t tiles_down = ceil_div(gemm.m(), tile.m);
  const double square = std::sqrt(static_cast<double>(concurrent * tile.n) / tile.m);
  const std::int64_t group_m = 6 * b_bytes <= target.l2_bytes
                                   ? 1
                                   : std::clamp<std::int64_t>(std::llround(square), 1, tiles_down);
  for (const std::int64_t value :
       {gemm.m(), gemm.n(), gemm.k(), gemm.steps(tile.k), tiles_down, ceil_div(gemm.n(), tile.n),
        gemm.tiles(tile.m, tile.n), group_m}) {
    parameters.add(static_cast<std::int32_t>(value));
  }
  for (int axis = 0; axis < max_batch_rank; ++axis) {
    parameters.add(
        static_cast<std::int32_t>(axis < gemm.batch_rank() ? gemm.a.shape[-3 - axis] : 1));
  }
  parameters.add_traversal();

  add_matrix(parameters, gemm.a);
  add_matrix(parameters, gemm.b);
  add_patches(parameters, gemm.patches, tile.k);
  add_epilogue_parameters(parameters, *gemm.epilogue, gemm.operands);
}

}  // namespace tenslet::cuda
