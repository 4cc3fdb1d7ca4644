// A matmul in the form that the GEMM kernels take, and the parts of a step that they share.
#pragma once

#include <vector>

#include "backends/cuda/plan/tiles.hpp"

namespace tenslet::cuda {

/// What a tensor map's five axes leave for the batch.
inline constexpr int max_batch_rank = 3;

struct Gemm {
  const ir::Expr* epilogue;
  /// [batch..., m, k] and [batch..., n, k].
  View a;
  View b;
  /// The epilogue's inputs, then the outputs: [batch..., m, n].
  std::vector<View> operands;
  std::size_t input_count;

  std::int64_t m() const { return a.shape[-2]; }
  std::int64_t n() const { return b.shape[-2]; }
  std::int64_t k() const { return a.shape[-1]; }
  int batch_rank() const { return a.rank() - 2; }
  std::int64_t batches() const;
  std::int64_t tiles(int tile_m, int tile_n) const;
  std::span<const View> inputs() const { return std::span(operands).first(input_count); }
  std::span<const View> outputs() const { return std::span(operands).subspan(input_count); }
};

/// Whether an operand, [batch..., m or n, k], is best read along k.
bool is_k_major(const View& operand);

/// An operand with its faster axis last.
View as_stored(const View& operand);

/// Starts a kernel's configuration with its element type, layouts, tile and epilogue. A thread
/// holds runs of `width` columns. The bits of `staged` mark operands that go by shared memory.
ConfigPrinter gemm_config(const Gemm& gemm, int tile_m, int tile_n, int width, unsigned staged = 0);

/// Adds a `GemmSizes`. `concurrent` tiles run at a time.
void add_sizes(Parameters& parameters, const Gemm& gemm, int tile_m, int tile_n,
               std::int64_t concurrent);

/// Adds a `Matrix` each for a and b, then the `EpilogueParameters`.
void add_operands(Parameters& parameters, const Gemm& gemm);

/// These two need operands that have aligned rows `as_stored`, and k-major ones for TF32.
void add_gemm_sm90(const Gemm& gemm, const Planning& planning);
void add_gemm_mma(const Gemm& gemm, const Planning& planning);

void add_gemm_simt(const Gemm& gemm, const Planning& planning);
void add_gemm_rows(const Gemm& gemm, const Planning& planning);

}  // namespace tenslet::cuda
