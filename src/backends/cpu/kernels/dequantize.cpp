// Unpacks a quantized matrix a tile at a time, or the rows that indices name one by one.
#include <algorithm>
#include <bit>

#include "backends/cpu/indices.hpp"
#include "backends/cpu/kernels/decoding.hpp"
#include "backends/cpu/kernels/quantized_matrix.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

/// A tile's floats for this many columns fit the L1 cache.
constexpr std::int64_t max_width = 2 * QuantizedMatrix::slice_columns;
constexpr std::int64_t pitch = padded_pitch(max_width);

class DequantizeKernel final : public Kernel {
 public:
  DequantizeKernel(const Machine& machine, WeightFormat format, const ir::Problem& problem)
      : Kernel(machine, "dequantize"),
        operands_(operands_of(problem)),
        matrix_(simd_, format, operands_[0]),
        has_indices_(problem.inputs.size() > 1),
        height_(has_indices_ ? 1 : QuantizedMatrix::tile_rows),
        tasks_(ceil_div(operands_.back().shape[0], height_)),
        grain_(grain_for(height_ * operands_.back().shape[1])) {
    values_ = reserve(height_ * pitch, pool_.workers(tasks_, grain_));
  }

  void run(const Call& call) const override {
    const Shape& shape = operands_.back().shape;
    const MatrixView output =
        Tile{{}, {0, shape[0]}, {1, shape[1]}}.of(operands_.back(), call.operands.back());
    const MatrixView indices = has_indices_
                                   ? Tile{{}, {0, shape[0]}, {}}.of(operands_[1], call.operands[1])
                                   : MatrixView{};
    IndexCheck check(has_indices_ ? std::bit_cast<std::int32_t>(call.scalars[0]) : shape[0]);

    pool_.split(tasks_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      float* values = values_.of(call, worker);
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t row = task * height_;
        const std::int64_t rows = std::min(height_, output.rows - row);
        const std::int64_t source = has_indices_ ? index_at(indices, row) : row;
        const bool exists = check(source);
        if (!exists) std::fill_n(values, max_width, 0.0F);
        for (std::int64_t column = 0; column < output.columns; column += max_width) {
          const std::int64_t columns = std::min(max_width, output.columns - column);
          if (exists)
            matrix_.unpack(call.operands[0], {source, column, rows, columns}, values, pitch);
          simd_.store(values, pitch, output.part(row, column, rows, columns));
        }
      }
    });
    check.report(ir::Indexer::embedding);
  }

 private:
  std::vector<ir::Operand> operands_;
  QuantizedMatrix matrix_;
  bool has_indices_;
  /// The rows in a task.
  std::int64_t height_;
  std::int64_t tasks_;
  std::int64_t grain_;
  Buffer<float> values_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Dequantize& dequantize,
                                    const ir::Problem& problem) {
  return std::make_unique<DequantizeKernel>(machine, dequantize.format, problem);
}

}  // namespace tenslet::cpu
