// Brings a matmul into the form that the GEMM kernels take, and picks their family.
#include <bit>
#include <utility>

#include "backends/cuda/plan/gemm.hpp"
#include "base/arithmetic.hpp"
#include "base/shape.hpp"
#include "ir/second_product.hpp"

namespace tenslet::cuda {
namespace {

/// No kernel's tile is smaller than this each way.
constexpr int smallest_tile = 4;
/// Up to this many rows, a product costs no more than reading b.
constexpr std::int64_t few_rows = 8;
/// A longer product hides the pass over its result behind its own multiplies.
constexpr std::int64_t max_second_k = 256;

/// Keeps [first, last) of one axis of the result.
Gemm part_of(Gemm gemm, int axis, std::int64_t first, std::int64_t last) {
  const int rows = gemm.batch_rank();
  if (axis <= rows) narrow(gemm.a, axis, first, last);
  if (axis != rows) narrow(gemm.b, std::min(axis, rows), first, last);
  for (View& view : gemm.operands) narrow(view, axis, first, last);
  return gemm;
}

void merge_batch_axes(Gemm& gemm) {
  std::vector<View*> views{&gemm.a, &gemm.b};
  for (View& view : gemm.operands) views.push_back(&view);
  std::vector<ir::Operand> merged;
  merged.reserve(views.size());
  for (const View* view : views) merged.push_back(*view);
  ir::merge_axes(merged, 0, gemm.batch_rank() - (gemm.splits > 1 ? 1 : 0));
  for (std::size_t at = 0; at < views.size(); ++at) *views[at] = {merged[at], views[at]->place};
}

/// For a result too small to spread over the card, or a k too long to count: a reduction of the
/// operands' products, and then the epilogue as a map.
void add_as_reduction(const Gemm& gemm, const Planning& planning) {
  std::array factors{gemm.a, gemm.b};
  const int rows = gemm.batch_rank();
  factors[0].shape.insert(rows + 1, gemm.n());
  factors[0].strides.insert(rows + 1, 0);
  factors[1].shape.insert(rows, gemm.m());
  factors[1].strides.insert(rows, 0);

  ir::Expr product;
  const ir::Value left = product.input(0, ir::Type::f32);
  product.results = {product.apply(ir::Op::multiply, left, product.input(1, ir::Type::f32))};
  const Shape& shape = gemm.operands.back().shape;
  const View sums = planning.plan.scratch(float32, shape);
  add_steps(ir::Reduce{ir::Reduce::Kind::sum, 1, product}, planning.with(factors, {&sums, 1}));
  add_epilogue(*gemm.epilogue, sums, gemm.operands, planning);
}

/// How many splits of split-K it takes for the tiles to fill the card.
std::int64_t useful_splits(const Gemm& gemm, KernelPath path, const Target& target) {
  constexpr std::int64_t min_split_k = 512;
  const std::int64_t tiles =
      path == KernelPath::sm90 ? gemm.tiles(128, 128) : ceil_div(gemm.tiles(64, 64), 4);
  return std::max<std::int64_t>(1,
                                std::min(target.multiprocessors / tiles, gemm.k() / min_split_k));
}

/// Whether split-K is worth its second step. That is for the shape of a weight's gradient, where k
/// counts tokens and the result is small: a layer's own products stay one launch each.
bool is_worth_splitting(const Gemm& gemm, KernelPath path, const Target& target) {
  return gemm.k() >= (is_k_major(gemm.a) ? 65536 : 4096) && gemm.batch_rank() < max_batch_rank &&
         useful_splits(gemm, path, target) > 2;
}

void add_split(const Gemm& gemm, KernelPath path, const Planning& planning) {
  const View parts = add_partial_gemm(gemm, path, planning);
  if (*gemm.epilogue == ir::Expr::identity(ir::Type::f32)) {
    add_sum_of_parts(parts, gemm.operands.back(), planning);
    return;
  }
  const View sums =
      aligned_scratch({{.dtype = float32, .shape = gemm.operands.back().shape}}, planning);
  add_sum_of_parts(parts, sums, planning);
  add_epilogue(*gemm.epilogue, sums, gemm.operands, planning);
}

bool suits_tensor_cores(const View& operand) {
  return has_aligned_rows(size_of(operand.dtype) == 2 ? as_stored(operand) : operand);
}

View fitted_to_tensor_cores(const View& operand, const Planning& planning) {
  if (size_of(operand.dtype) != 2 || is_k_major(operand))
    return with_aligned_rows(operand, planning);
  return transposed(with_aligned_rows(transposed(operand), planning));
}

void add_kernel(Gemm gemm, const Settings& settings, const Planning& planning) {
  KernelPath path = gemm_path(gemm.a.dtype, settings, planning.target);

  // Copying an operand into shape pays only if the product uses each element several times.
  const bool needs_copy = !suits_tensor_cores(gemm.a) || !suits_tensor_cores(gemm.b);
  if (needs_copy && std::min({gemm.m(), gemm.n(), gemm.k()}) <= few_rows) path = KernelPath::simt;

  const bool is_skinny = std::min(gemm.m(), gemm.n()) <= few_rows && gemm.k() >= 128;
  if (is_skinny && path != KernelPath::sm90) {
    add_gemm_skinny(gemm.m() <= gemm.n() ? gemm : flipped(gemm), planning);
    return;
  }

  // Every tile kernel writes best along n.
  const View& output = gemm.operands.back();
  if (gemm.m() > 1 && gemm.n() > 1 && output.strides[-2] < output.strides[-1]) gemm = flipped(gemm);

  const bool splits = is_worth_splitting(gemm, path, planning.target);
  if (path != KernelPath::simt) {
    gemm.a = fitted_to_tensor_cores(gemm.a, planning);
    gemm.b = fitted_to_tensor_cores(gemm.b, planning);
  }
  if (splits) {
    add_split(gemm, path, planning);
  } else {
    add_tiled_gemm(gemm, path, planning);
  }
}

Gemm gemm_of(const ir::Matmul& matmul, std::span<const View> inputs,
             std::span<const View> outputs) {
  const std::size_t own = ir::first_product_inputs(matmul);
  const std::span<const View> further = inputs.first(own).subspan(2);
  Gemm gemm{.epilogue = &matmul.epilogue,
            .a = inputs[0],
            .b = transposed(inputs[1]),
            .operands = {further.begin(), further.end()},
            .input_count = further.size()};
  gemm.operands.insert(gemm.operands.end(), outputs.begin(), outputs.end());
  if (inputs.size() > own) gemm.second = {inputs[own], transposed(inputs[own + 1])};
  return gemm;
}

}  // namespace

bool suits_second_product(const ir::Problem& problem, const Target& target) {
  const auto& matmul = std::get<ir::Matmul>(problem.primitive);
  const std::vector<View> views = views_of(problem);
  const std::size_t inputs = problem.inputs.size();
  const Gemm gemm =
      gemm_of(matmul, std::span(views).first(inputs), std::span(views).subspan(inputs));
  const auto are_alike = [](const View& first, const View& second) {
    return first.rank() == 2 && first.dtype == second.dtype && size_of(first.dtype) == 2 &&
           is_k_major(first) == is_k_major(second) && suits_tensor_cores(first) &&
           suits_tensor_cores(second);
  };
  const auto& [a, b] = gemm.second.value();
  return are_alike(gemm.a, a) && are_alike(gemm.b, b) && a.shape[-1] <= max_second_k &&
         gemm_path(a.dtype, matmul.settings, target) == KernelPath::sm90 &&
         gemm.operands.back().strides[-1] == 1 &&
         !is_worth_splitting(gemm, KernelPath::sm90, target) &&
         std::max({gemm.m(), gemm.n(), gemm.k(), gemm.tiles(smallest_tile, smallest_tile)}) <=
             max_gemm_count;
}

KernelPath gemm_path(DType dtype, const Settings& settings, const Target& target) {
  const bool exact = dtype == float32 && settings.precision == Precision::exact;
  return exact ? KernelPath::simt : usable_path(settings.path, target);
}

void add_tiled_gemm(Gemm gemm, KernelPath path, const Planning& planning) {
  merge_batch_axes(gemm);
  (path == KernelPath::sm90  ? add_gemm_sm90
   : path == KernelPath::mma ? add_gemm_mma
                             : add_gemm_simt)(gemm, planning);
}

View add_partial_gemm(Gemm gemm, KernelPath path, const Planning& planning) {
  const ir::Expr identity = ir::Expr::identity(ir::Type::f32);
  const std::int64_t splits = useful_splits(gemm, path, planning.target);
  Shape shape = gemm.a.shape.slice(0, -2);
  for (const std::int64_t size : {splits, gemm.m(), gemm.n()}) shape.push_back(size);
  View parts = aligned_scratch({{.dtype = float32, .shape = shape}}, planning);

  const int axis = gemm.batch_rank();
  for (View* view : {&gemm.a, &gemm.b}) {
    view->shape.insert(axis, splits);
    view->strides.insert(axis, 0);
  }
  gemm.epilogue = &identity;
  gemm.operands = {parts};
  gemm.input_count = 0;
  gemm.splits = splits;
  add_tiled_gemm(gemm, path, planning);

  std::rotate(parts.shape.begin() + axis, parts.shape.begin() + axis + 1, parts.shape.end());
  std::rotate(parts.strides.begin() + axis, parts.strides.begin() + axis + 1, parts.strides.end());
  return parts;
}

void add_sum_of_parts(const View& parts, const View& to, const Planning& planning) {
  add_steps(ir::Reduce{ir::Reduce::Kind::sum, 1, ir::Expr::identity(ir::Type::f32)},
            planning.with({&parts, 1}, {&to, 1}));
}

void add_epilogue(const ir::Expr& epilogue, const View& sums, std::span<const View> operands,
                  const Planning& planning) {
  const std::span<const View> outputs = operands.last(epilogue.results.size());
  std::vector<View> inputs{sums};
  inputs.insert(inputs.end(), operands.begin(), outputs.begin());
  add_steps(ir::Map{epilogue}, planning.with(inputs, outputs));
}

void add_gemm(Gemm gemm, const Settings& settings, const Planning& planning) {
  merge_batch_axes(gemm);
  const Shape& shape = gemm.operands.back().shape;
  if (gemm.k() > max_gemm_count || (element_count(shape) <= 64 && gemm.k() >= 65536)) {
    add_as_reduction(gemm, planning);
  } else if (gemm.batch_rank() > max_batch_rank) {
    const auto axis =
        static_cast<int>(std::min_element(shape.begin(), shape.end() - 2) - shape.begin());
    for (std::int64_t at = 0; at < shape[axis]; ++at) {
      add_gemm(part_of(gemm, axis, at, at + 1), settings, planning);
    }
  } else if (std::max({gemm.m(), gemm.n(), gemm.tiles(smallest_tile, smallest_tile)}) >
             max_gemm_count) {
    const auto axis = static_cast<int>(std::ranges::max_element(shape) - shape.begin());
    const auto middle =
        static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(shape[axis] - 1)));
    add_gemm(part_of(gemm, axis, 0, middle), settings, planning);
    add_gemm(part_of(gemm, axis, middle, shape[axis]), settings, planning);
  } else {
    add_kernel(gemm, settings, planning);
  }
}

void add_steps(const ir::Matmul& matmul, const Planning& planning) {
  const Gemm gemm = gemm_of(matmul, planning.inputs, planning.outputs);
  if (gemm.second) return add_gemm_sm90(gemm, planning);
  add_gemm(gemm, matmul.settings, planning);
}

}  // namespace tenslet::cuda
