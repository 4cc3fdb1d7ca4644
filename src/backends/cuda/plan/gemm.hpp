// A matmul in the form that the GEMM kernels take, and the parts of a step that they share.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "backends/cuda/plan/patches.hpp"

namespace tenslet::cuda {

/// What a tensor map's five axes leave for the batch.
inline constexpr int max_batch_rank = 3;

/// Kernels count rows, columns, k and tiles in 32 bits, with room to step past the end.
inline constexpr std::int64_t max_gemm_count = std::int64_t{1} << 30;

struct Gemm {
  const ir::Expr* epilogue = nullptr;
  /// [batch..., m, k] and [batch..., n, k].
  View a;
  View b;
  /// The epilogue's inputs, then the outputs: [batch..., m, n].
  std::vector<View> operands;
  std::size_t input_count = 0;
  /// If they have weights they are a, whose k is then one tap's. Otherwise they are b.
  std::optional<Patches> patches;
  /// If more than one, the innermost batch axis counts the splits of split-K.
  std::int64_t splits = 1;
  /// The a and b of a product that is added to theirs. Only `add_gemm_sm90` takes one.
  std::optional<std::array<View, 2>> second{};

  bool a_is_patches() const { return patches && patches->weights; }
  bool b_is_patches() const { return patches && !patches->weights; }
  /// How many steps of `tile_k` each tile takes, and how many of those are the second product's.
  std::int64_t steps(int tile_k) const;
  std::int64_t second_steps(int tile_k) const;

  std::int64_t m() const { return a.shape[-2]; }
  std::int64_t n() const { return b.shape[-2]; }
  std::int64_t k() const { return a.shape[-1]; }
  int batch_rank() const { return a.rank() - 2; }
  std::int64_t batches() const;
  std::int64_t tiles(int tile_m, int tile_n) const;
  std::span<const View> inputs() const { return std::span(operands).first(input_count); }
  std::span<const View> outputs() const { return std::span(operands).subspan(input_count); }
};

/// The same product of two matrices, transposed.
Gemm flipped(Gemm gemm);

/// Whether an operand, [batch..., m or n, k], is best read along k.
bool is_k_major(const View& operand);

/// An operand with its faster axis last.
View as_stored(const View& operand);

struct GemmTile {
  int m;
  int n;
  int k;
};

// In these three, `operands` are the epilogue's further inputs, then its outputs.

/// Starts a kernel's configuration with its epilogue. A thread holds vectors of `width` columns.
/// The bits of `staged` mark operands that the kernel moves itself.
ConfigPrinter epilogue_config(const ir::Expr& epilogue, std::span<const View> operands, int width,
                              unsigned staged = 0);

/// The bits of the outputs that kernels/epilogue_vectorized.cuh can stage.
unsigned vectorized_outputs(const ir::Expr& epilogue, std::span<const View> operands);

void add_epilogue_parameters(Parameters& parameters, const ir::Expr& epilogue,
                             std::span<const View> operands);

/// An `epilogue_config` with the element types, layouts and tile.
ConfigPrinter gemm_config(const Gemm& gemm, const GemmTile& tile, int width, unsigned staged = 0);

/// "gemm", or "conv" where an operand is patches.
std::string_view gemm_kind(const Gemm& gemm);

/// Adds the `GemmSizes`, `GemmOperands` and `EpilogueParameters`. `concurrent` tiles run at a time.
void add_problem(Parameters& parameters, const Gemm& gemm, const GemmTile& tile,
                 std::int64_t concurrent, const Target& target);

/// Like a maximum, but limits that are close to one another add up a little, as they do on a card.
double soft_maximum(std::initializer_list<double> limits);

/// The fastest path that the dtype, the settings and the card allow.
KernelPath gemm_path(DType dtype, const Settings& settings, const Target& target);

/// Whether one kernel can take a Matmul that has a second product.
bool suits_second_product(const ir::Problem& problem, const Target& target);

/// Plans any product of two matrices, with whatever copies and further steps it needs.
void add_gemm(Gemm gemm, const Settings& settings, const Planning& planning);

/// Plans one of the three tile kernels, for operands that suit it.
void add_tiled_gemm(Gemm gemm, KernelPath path, const Planning& planning);

/// The same without an epilogue, with as many splits of k as fill the card. Returns their
/// products, as f32 [batch..., m, n, splits].
View add_partial_gemm(Gemm gemm, KernelPath path, const Planning& planning);

/// Sums over the last axis.
void add_sum_of_parts(const View& parts, const View& to, const Planning& planning);

/// Runs an epilogue as a step of its own. `operands` are its further inputs, then its outputs.
void add_epilogue(const ir::Expr& epilogue, const View& sums, std::span<const View> operands,
                  const Planning& planning);

/// These two need operands that have aligned rows `as_stored`, and k-major ones for TF32 and FP8.
void add_gemm_sm90(const Gemm& gemm, const Planning& planning);
void add_gemm_mma(const Gemm& gemm, const Planning& planning);

void add_gemm_simt(const Gemm& gemm, const Planning& planning);
void add_gemm_skinny(const Gemm& gemm, const Planning& planning);

}  // namespace tenslet::cuda
