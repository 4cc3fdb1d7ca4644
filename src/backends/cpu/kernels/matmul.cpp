#include "backends/cpu/kernels/matmul.hpp"

#include <utility>

namespace tenslet::cpu {
namespace {

/// With no more rows than this, packing b costs more than it saves.
constexpr std::int64_t few_rows = 8;

/// Where b is the same for every batch, and the other operands allow it, makes one tall product.
void fold_batch_into_rows(std::vector<ir::Operand>& operands) {
  const int axis = operands[0].rank() - 3;
  if (axis < 0 || operands[1].strides[axis] != 0) return;
  const std::int64_t rows = operands[0].shape[-2];
  const auto is_b = [&](const ir::Operand& operand) { return &operand == &operands[1]; };
  for (const ir::Operand& operand : operands) {
    if (!is_b(operand) && rows > 1 && operand.strides[axis] != rows * operand.strides[-2]) return;
  }
  for (ir::Operand& operand : operands) {
    if (!is_b(operand)) {
      operand.shape[-2] *= operand.shape[axis];
      if (rows == 1) operand.strides[-2] = operand.strides[axis];
    }
    operand.shape.erase(axis);
    operand.strides.erase(axis);
  }
}

MatmulKernel::Layout arrange(const ir::Problem& problem) {
  std::vector<ir::Operand> operands = operands_of(problem);
  ir::merge_axes(operands, 0, operands[0].rank() - 2);
  fold_batch_into_rows(operands);

  // Vectors run along the product's rows, so a narrow product is better computed as its transpose.
  const std::int64_t m = operands[0].shape[-2];
  const std::int64_t n = operands[1].shape[-1];
  const bool swapped = n <= few_rows && n < m;
  if (swapped) {
    std::swap(operands[0], operands[1]);
    move_axis(operands, operands[0].rank() - 1, operands[0].rank() - 2);
  }
  return {std::move(operands), static_cast<int>(problem.inputs.size()), swapped};
}

MatrixView matrix_of(const ir::Operand& operand, std::byte* base, Tile batch) {
  batch.rows = {operand.rank() - 2, operand.shape[-2]};
  batch.columns = {operand.rank() - 1, operand.shape[-1]};
  return batch.of(operand, base);
}

}  // namespace

MatmulKernel::MatmulKernel(const Machine& machine, const char* kernel_name,
                           const ir::Expr& epilogue, Layout layout)
    : Kernel(machine, kernel_name),
      layout_(std::move(layout)),
      epilogue_(epilogue, simd_),
      batch_axes_(layout_.operands[0].rank() - 2),
      batches_(layout_.operands[0].shape, 0, batch_axes_),
      m_(layout_.operands[0].shape[-2]),
      n_(layout_.operands[1].shape[-1]),
      k_(layout_.operands[0].shape[-1]) {}

MatrixView MatmulKernel::a_of(const Call& call, const Tile& batch) const {
  return matrix_of(layout_.operands[0], call.operands[layout_.swapped ? 1 : 0], batch);
}

MatrixView MatmulKernel::b_of(const Call& call, const Tile& batch) const {
  return matrix_of(layout_.operands[1], call.operands[layout_.swapped ? 0 : 1], batch);
}

Tile MatmulKernel::product_tile(const Tile& batch, std::int64_t row, std::int64_t column,
                                std::int64_t rows, std::int64_t columns) const {
  Tile tile{batch.origin, {batch_axes_, rows}, {batch_axes_ + 1, columns}};
  tile.origin[batch_axes_] = row;
  tile.origin[batch_axes_ + 1] = column;
  return tile;
}

Interpreter MatmulKernel::make_epilogue(const Call& call) const {
  // Its input 0 is the product, so its input 1 is operand 2.
  return {epilogue_, {layout_.operands, call.operands, 1, layout_.first_output}, call.scalars};
}

void MatmulKernel::finish(Interpreter& epilogue, const Tile& tile, float* product,
                          std::int64_t pitch) const {
  if (epilogue.try_linear(tile, product, pitch)) return;
  const MatrixView whole{reinterpret_cast<std::byte*>(product), float32, 0, 0, pitch, 1};
  const std::int64_t width = std::min(tile.columns.length, epilogue_.capacity());
  // A single row is read and written where it lies, which beats a larger tile once it is long.
  const std::int64_t height = width >= 8 * max_lanes ? 1 : epilogue_.capacity() / width;
  Tile part = tile;
  for (std::int64_t row = 0; row < tile.rows.length; row += height) {
    part.origin[batch_axes_] = tile.origin[batch_axes_] + row;
    part.rows.length = std::min(height, tile.rows.length - row);
    for (std::int64_t column = 0; column < tile.columns.length; column += width) {
      part.origin[batch_axes_ + 1] = tile.origin[batch_axes_ + 1] + column;
      part.columns.length = std::min(width, tile.columns.length - column);
      const MatrixView values = whole.part(row, column, part.rows.length, part.columns.length);
      epilogue.run(part, &values);
    }
  }
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Matmul& matmul,
                                    const ir::Problem& problem) {
  MatmulKernel::Layout layout = arrange(problem);
  const ir::Operand& b = layout.operands[1];
  const bool is_thin =
      layout.operands[0].shape[-2] <= few_rows && (b.strides[-2] == 1 || b.strides[-1] == 1);
  if (is_thin) return make_skinny_matmul(machine, matmul.epilogue, std::move(layout));
  return make_float_matmul(machine, matmul.epilogue, layout);
}

}  // namespace tenslet::cpu
