// Quantizing rows, perhaps after a norm, while they are in the L1 cache.
#include <bit>

#include "backends/cpu/kernels/rows.hpp"
#include "ir/fp8.hpp"

namespace tenslet::cpu {
namespace {

class QuantizeKernel final : public RowKernel {
 public:
  QuantizeKernel(const Machine& machine, const ir::Quantize& quantize, const ir::Problem& problem)
      : RowKernel(machine, quantize.norm ? "norm_quantize" : "quantize", full_operands(problem)),
        norm_(quantize.norm),
        inputs_(problem.inputs.size()),
        buffer_(reserve_tile()) {
    for (std::size_t number = 1; number < inputs_; ++number) {
      vectors_.push_back(reserve_vector(problem, number));
    }
  }

  void run(const Call& call) const override {
    const std::optional<RowNorm> norm = row_norm(call);
    const float limit = ir::fp8_limit(operands_[data].dtype);
    for_each_tile([&](const Tile& tile, int worker) {
      const Rows scaled{buffer_.of(call, worker), length_};
      Rows x = load(tile, input, call.operands[0], scaled.data);
      if (norm) x = normalize(call, tile, *norm, x, scaled.data);
      const MatrixView column = tile.of(operands_[scales], output(call, scales));
      for (std::int64_t row = 0; row < tile.rows.length; ++row) {
        *reinterpret_cast<float*>(column.at(row, 0)) =
            simd_.scale_to_limit(x[row], length_, limit, scaled[row]);
      }
      flush(tile, data, output(call, data), scaled);
    });
  }

 private:
  enum Role : std::uint8_t { input, data, scales, result };

  /// x and the outputs, with the scales broadcast along the rows.
  static std::vector<ir::Operand> full_operands(const ir::Problem& problem) {
    std::vector operands{problem.inputs.front()};
    operands.insert(operands.end(), problem.outputs.begin(), problem.outputs.end());
    operands[scales].strides.push_back(0);
    operands[scales].shape = operands[input].shape;
    return operands;
  }

  std::byte* output(const Call& call, Role role) const {
    return call.operands[inputs_ + role - data];
  }

  std::optional<RowNorm> row_norm(const Call& call) const {
    if (!norm_) return std::nullopt;
    return RowNorm{.count = length_,
                   .centred = norm_->centred,
                   .epsilon = std::bit_cast<float>(call.scalars[0]),
                   .weight = norm_->has_weight ? floats(call, vectors_.front()) : nullptr,
                   .bias = norm_->has_bias ? floats(call, vectors_.back()) : nullptr};
  }

  /// A result that is kept is read back, so that it is quantized as it was rounded.
  Rows normalize(const Call& call, const Tile& tile, const RowNorm& norm, Rows x,
                 float* buffer) const {
    const bool is_kept = operands_.size() > result;
    const Rows y =
        is_kept ? place(tile, result, output(call, result), buffer) : Rows{buffer, length_};
    for (std::int64_t row = 0; row < tile.rows.length; ++row) simd_.normalize(x[row], norm, y[row]);
    if (!is_kept) return y;
    flush(tile, result, output(call, result), y);
    return load(tile, result, output(call, result), buffer);
  }

  std::optional<ir::Norm> norm_;
  std::size_t inputs_;
  std::vector<Vector> vectors_;
  Buffer<float> buffer_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Quantize& quantize,
                                    const ir::Problem& problem) {
  return std::make_unique<QuantizeKernel>(machine, quantize, problem);
}

}  // namespace tenslet::cpu
