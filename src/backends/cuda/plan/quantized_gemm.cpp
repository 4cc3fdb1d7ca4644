// Plans the products with quantized weights: kernels/quantized_gemm_*.cuh.
#include <algorithm>
#include <cstdint>
#include <utility>
#include <variant>

#include "backends/cuda/plan/quantized.hpp"
#include "backends/cuda/plan/quantized_gemm_tiles.hpp"
#include "base/arithmetic.hpp"
#include "ir/quantized.hpp"

namespace tenslet::cuda {
namespace {

constexpr int slice_columns = ir::quantized::slice_columns;
/// The results that a thread of the epilogue takes from each row.
constexpr int epilogue_width = 4;

// With more rows than these, Dequantize and Matmul are faster on an H200, for Llama's shapes.
constexpr std::int64_t most_simt_rows = 64;
constexpr std::int64_t most_mma_rows = 1024;
constexpr std::int64_t most_wgmma_rows = 2048;
/// Of n and k. It keeps the counts of blocks and of slices within 32 bits.
constexpr std::int64_t most_size = std::int64_t{1} << 25;
/// The halves in 256 MiB of workspace.
constexpr std::int64_t most_unpacked = std::int64_t{1} << 27;

KernelPath path_of(const ir::QuantizedMatmul& matmul, DType dtype, const Target& target) {
  return dtype == float32 ? KernelPath::simt : usable_path(matmul.path, target);
}

/// A copy of x in the order that kernels/quantized_gemm_sm90.cuh takes. Its rows fill whole tiles,
/// since TMA is slow past an edge.
View in_unpacking_order(const View& x, int tile_m, const Planning& planning) {
  View copy = planning.plan.scratch(x.dtype, {round_up(x.shape[0], tile_m), x.shape[1]});
  const auto as_pairs = [&](View view, std::int64_t pair_stride, std::int64_t group_stride) {
    view.dtype = uint32;
    view.shape = {x.shape[0], x.shape[1] / slice_columns, 16, 4};
    view.strides = {view.strides[0] / 2, slice_columns / 2, pair_stride, group_stride};
    return view;
  };
  add_copy(as_pairs(x, 1, 16), as_pairs(copy, 4, 1), planning);
  return copy;
}

void add_product(const Gemm& gemm, WeightFormat format, const QuantizedTile& tile,
                 const Planning& planning) {
  const GemmTile extents{tile.m, tile.n, slice_columns};
  ConfigPrinter config = gemm_config(gemm, extents, epilogue_width);
  config.type("Format", type_name(format))
      .number("warp_tiles", tile.warp_tiles)
      .number("layers", tile.layers)
      .number("cluster", tile.cluster)
      .number("stages", tile.stages)
      .number("shared_bytes", tile.shared_bytes);
  Step step{.grid = {gemm.tiles(tile.m, tile.n) * tile.splits, 1, 1},
            .threads = tile.warps() * warp_threads,
            .resident_blocks = tile.resident,
            .cluster = tile.cluster,
            .shared_bytes = tile.shared_bytes};

  const bool is_sm90 = tile.kernel == KernelPath::sm90;
  const bool is_mma = tile.kernel == KernelPath::mma;
  if (is_sm90) {
    const WarpRoles roles{.consumers = step.threads / warpgroup_threads, .resident = tile.resident};
    config.wgmma("Wgmma", {.dtype = gemm.a.dtype, .n = tile.m, .a_in_registers = true})
        .roles(roles);
    step.threads = roles.threads();
    step.parameters.add_tensor_map(
        tensor_map(in_unpacking_order(gemm.a, tile.m, planning), tile.m, slice_columns));
  }
  const char* const kernel = is_sm90 ? "sm90" : is_mma ? "mma" : "simt";
  step.name = fmt::format("quantized_gemm_{}_{}x{}x{}", kernel, tile.m, tile.n,
                          tile.layers * slice_columns);
  if (tile.cluster > 1) step.name += "_cluster";
  step.header = fmt::format("quantized_gemm_{}.cuh", kernel);
  step.definitions = config.instantiate(is_sm90  ? "quantized::GemmSm90"
                                        : is_mma ? "quantized::GemmMma"
                                                 : "quantized::GemmSimt");

  const Target& target = planning.target;
  add_problem(step.parameters, gemm, extents, std::int64_t{target.multiprocessors} * tile.resident,
              target);
  step.parameters.align(sizeof(std::int64_t));
  step.parameters.add(static_cast<std::uint32_t>(tile.splits));
  step.parameters.add_ready_flag(gemm.b.place);
  planning.plan.steps.push_back(std::move(step));
}

/// Adds up `parts` [splits, m, n], and runs the product's epilogue.
void add_combination(Gemm gemm, const View& parts, const Planning& planning) {
  constexpr int threads = 128;
  gemm.a = parts;
  gemm.a.shape = {parts.shape[1], parts.shape[0]};
  gemm.a.strides = {parts.strides[1], parts.strides[0]};
  const GemmTile tile{1, threads * epilogue_width, 1};
  ConfigPrinter config = gemm_config(gemm, tile, epilogue_width);
  Step step{.name = "quantized_gemm_combine",
            .header = "quantized_gemm.cuh",
            .definitions = config.instantiate("quantized::CombineSplits"),
            .grid = {gemm.tiles(tile.m, tile.n), 1, 1},
            .threads = threads};
  add_problem(step.parameters, gemm, tile, planning.target.multiprocessors, planning.target);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace

bool suits_quantized_matmul(const ir::Problem& problem, const Target& target) {
  const ir::Operand& x = problem.inputs[0];
  const KernelPath path =
      path_of(std::get<ir::QuantizedMatmul>(problem.primitive), x.dtype, target);
  const std::int64_t n = problem.outputs[0].shape[1];
  const std::int64_t k = x.shape[1];
  // A kernel bundle takes only what every card supports. So a card without tensor cores takes as
  // many rows of halves as the others do, if it can unpack the whole matrix for them.
  const bool is_simt = path == KernelPath::simt && (x.dtype == float32 || n > most_unpacked / k);
  const std::int64_t most_rows = is_simt                ? most_simt_rows
                                 : suits_wgmma(path, k) ? most_wgmma_rows
                                                        : most_mma_rows;
  return x.shape[0] <= most_rows && std::max(n, k) <= most_size;
}

void add_steps(const ir::QuantizedMatmul& matmul, const Planning& planning) {
  Gemm gemm{.epilogue = &matmul.epilogue,
            .a = with_aligned_rows(planning.inputs[0], planning),
            .b = planning.inputs[1],
            .operands = {planning.inputs.begin() + 2, planning.inputs.end()},
            .input_count = planning.inputs.size() - 2};
  gemm.operands.insert(gemm.operands.end(), planning.outputs.begin(), planning.outputs.end());
  // The kernels take the weights' address and the shape that they stand for.
  gemm.b.shape = {planning.outputs[0].shape[1], gemm.k()};
  gemm.b.strides = {gemm.k(), 1};

  const KernelPath path = path_of(matmul, gemm.a.dtype, planning.target);
  if (path == KernelPath::simt && gemm.m() > most_simt_rows) {
    gemm.b = planning.plan.scratch(gemm.a.dtype, gemm.b.shape);
    add_steps(ir::Dequantize{matmul.format}, planning.with({&planning.inputs[1], 1}, {&gemm.b, 1}));
    return add_gemm(gemm, {.path = path}, planning);
  }
  const QuantizedTile tile = choose_quantized_tile(gemm, matmul.format, path, planning);
  if (tile.splits == tile.cluster) return add_product(gemm, matmul.format, tile, planning);
  const ir::Expr identity = ir::Expr::identity(ir::Type::f32);
  const View parts =
      aligned_scratch({{.dtype = float32, .shape = {tile.splits, gemm.m(), gemm.n()}}}, planning);
  add_product({.epilogue = &identity, .a = gemm.a, .b = gemm.b, .operands = {parts}}, matmul.format,
              tile, planning);
  add_combination(gemm, parts, planning);
}

}  // namespace tenslet::cuda
