// What the ways of multiplying matrices share: the operands, and the epilogue.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/kernels/quantized_matrix.hpp"
#include "backends/cpu/program.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {

class MatmulKernel : public Kernel {
 public:
  /// A problem whose batch axes are merged, and which may have been transposed as a whole.
  struct Layout {
    /// a, b, the epilogue's inputs and the outputs.
    std::vector<ir::Operand> operands;
    int first_output;
    /// Whether this a is the primitive's b, transposed, and the other way round.
    bool swapped;

    std::int64_t depth() const { return operands[0].shape[-1]; }
  };

 protected:
  MatmulKernel(const Machine& machine, const char* kernel_name, const ir::Expr& epilogue,
               Layout layout);

  /// The whole of one batch's matrix, for a batch from `batches_`.
  MatrixView a_of(const Call& call, const Tile& batch) const;
  MatrixView b_of(const Call& call, const Tile& batch) const;

  /// The given part of one batch's product.
  Tile product_tile(const Tile& batch, std::int64_t row, std::int64_t column, std::int64_t rows,
                    std::int64_t columns) const;

  Interpreter make_epilogue(const Call& call) const;

  /// Runs the epilogue on a finished tile of the product, whose rows are `pitch` apart.
  void finish(Interpreter& epilogue, const Tile& tile, float* product, std::int64_t pitch) const;

  Layout layout_;
  Program epilogue_;
  int batch_axes_;
  Grid batches_;
  std::int64_t m_;
  std::int64_t n_;
  std::int64_t k_;
};

/// For any problem. With `weights`, b is their transpose. In bfloat16 that needs
/// `Bf16Routines::outruns_groups`, or no such routines.
std::unique_ptr<Kernel> make_float_matmul(const Machine& machine, const ir::Expr& epilogue,
                                          const MatmulKernel::Layout& layout,
                                          const std::optional<QuantizedMatrix>& weights = {});

struct Int8Method;
std::unique_ptr<Kernel> make_int8_matmul(const Machine& machine, const ir::Expr& epilogue,
                                         const MatmulKernel::Layout& layout,
                                         const QuantizedMatrix& weights, const Int8Method& method);

/// For few rows, and a b whose rows or columns are contiguous.
std::unique_ptr<Kernel> make_skinny_matmul(const Machine& machine, const ir::Expr& epilogue,
                                           MatmulKernel::Layout layout);

}  // namespace tenslet::cpu
