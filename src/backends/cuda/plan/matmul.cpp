// Brings a matmul into the form that the GEMM kernels take, and picks their family.
#include <bit>
#include <utility>

#include "backends/cuda/plan/gemm.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

/// Kernels count rows, columns, k and tiles in 32 bits, with room to step past the end.
constexpr std::int64_t max_count = std::int64_t{1} << 30;
/// No kernel's tile is smaller than this each way.
constexpr int smallest_tile = 4;
/// Up to this many rows, a product costs no more than reading b.
constexpr std::int64_t few_rows = 8;

/// The same product, transposed.
Gemm flipped(Gemm gemm) {
  std::swap(gemm.a, gemm.b);
  for (View& view : gemm.operands) view = transposed(view);
  return gemm;
}

/// Keeps [first, last) of one axis.
void narrow(View& view, int axis, std::int64_t first, std::int64_t last) {
  const std::int64_t offset =
      first * view.strides[axis] * static_cast<std::int64_t>(size_of(view.dtype));
  view.shape[axis] = last - first;
  view.place.offset += offset;
  view.alignment = 1 << std::countr_zero(static_cast<std::uint64_t>(offset | view.alignment));
}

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
  ir::merge_axes(merged, 0, gemm.batch_rank());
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
  std::vector<View> inputs{planning.plan.scratch(float32, shape, contiguous_strides(shape))};
  add_steps(ir::Reduce{ir::Reduce::Kind::sum, 1, product},
            {planning.target, planning.plan, factors, inputs});
  inputs.insert(inputs.end(), gemm.inputs().begin(), gemm.inputs().end());
  add_steps(ir::Map{*gemm.epilogue}, {planning.target, planning.plan, inputs, gemm.outputs()});
}

bool suits_tensor_cores(const View& operand) {
  return has_aligned_rows(operand.dtype == float32 ? operand : as_stored(operand));
}

View fitted_to_tensor_cores(const View& operand, const Planning& planning) {
  if (operand.dtype == float32 || is_k_major(operand)) return with_aligned_rows(operand, planning);
  return transposed(with_aligned_rows(transposed(operand), planning));
}

void add_kernel(Gemm gemm, const Settings& settings, const Planning& planning) {
  const bool exact = gemm.a.dtype == float32 && settings.precision == Precision::exact;
  KernelPath path = exact ? KernelPath::simt : usable_path(settings.path, planning.target);

  // Copying an operand into shape pays only if the product uses each element several times.
  const bool needs_copy = !suits_tensor_cores(gemm.a) || !suits_tensor_cores(gemm.b);
  if (needs_copy && std::min({gemm.m(), gemm.n(), gemm.k()}) <= few_rows) path = KernelPath::simt;

  const bool thin = std::min(gemm.m(), gemm.n()) <= few_rows && gemm.k() >= 128;
  if (thin && path != KernelPath::sm90) {
    add_gemm_rows(gemm.m() <= gemm.n() ? gemm : flipped(gemm), planning);
    return;
  }

  // Every tile kernel writes best along n.
  const View& output = gemm.operands.back();
  if (gemm.m() > 1 && gemm.n() > 1 && output.strides[-2] < output.strides[-1]) gemm = flipped(gemm);
  if (path == KernelPath::simt) {
    add_gemm_simt(gemm, planning);
    return;
  }
  gemm.a = fitted_to_tensor_cores(gemm.a, planning);
  gemm.b = fitted_to_tensor_cores(gemm.b, planning);
  (path == KernelPath::sm90 ? add_gemm_sm90 : add_gemm_mma)(gemm, planning);
}

/// Cuts a problem that is beyond the kernels' limits into parts that are not.
void add_parts(Gemm gemm, const Settings& settings, const Planning& planning) {
  merge_batch_axes(gemm);
  const Shape& shape = gemm.operands.back().shape;
  if (gemm.k() > max_count || (element_count(shape) <= 64 && gemm.k() >= 65536)) {
    add_as_reduction(gemm, planning);
  } else if (gemm.batch_rank() > max_batch_rank) {
    const auto axis =
        static_cast<int>(std::min_element(shape.begin(), shape.end() - 2) - shape.begin());
    for (std::int64_t at = 0; at < shape[axis]; ++at) {
      add_parts(part_of(gemm, axis, at, at + 1), settings, planning);
    }
  } else if (std::max({gemm.m(), gemm.n(), gemm.tiles(smallest_tile, smallest_tile)}) > max_count) {
    const auto axis = static_cast<int>(std::ranges::max_element(shape) - shape.begin());
    const auto middle =
        static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(shape[axis] - 1)));
    add_parts(part_of(gemm, axis, 0, middle), settings, planning);
    add_parts(part_of(gemm, axis, middle, shape[axis]), settings, planning);
  } else {
    add_kernel(gemm, settings, planning);
  }
}

}  // namespace

void add_steps(const ir::Matmul& matmul, const Planning& planning) {
  Gemm gemm{.epilogue = &matmul.epilogue,
            .a = planning.inputs[0],
            .b = transposed(planning.inputs[1]),
            .operands = {planning.inputs.begin() + 2, planning.inputs.end()},
            .input_count = planning.inputs.size() - 2};
  gemm.operands.insert(gemm.operands.end(), planning.outputs.begin(), planning.outputs.end());
  add_parts(gemm, matmul.settings, planning);
}

}  // namespace tenslet::cuda
