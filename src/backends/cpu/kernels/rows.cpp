// Softmax, cross-entropy and the norms.
#include "backends/cpu/kernels/rows.hpp"

#include <bit>

#include "backends/cpu/indices.hpp"

namespace tenslet::cpu {
namespace {

class SoftmaxKernel final : public RowKernel {
 public:
  SoftmaxKernel(const Machine& machine, const ir::Softmax& softmax, const ir::Problem& problem)
      : RowKernel(machine, softmax.log ? "log_softmax" : "softmax", operands_of(problem)),
        log_(softmax.log) {
    if (!std::ranges::all_of(operands_, has_float_rows)) buffer_ = reserve_tile();
  }

  void run(const Call& call) const override {
    for_each_tile([&](const Tile& tile, int worker) {
      float* buffer = buffer_.of(call, worker);
      const Rows x = load(tile, 0, call.operands[0], buffer);
      const Rows y = place(tile, 1, call.operands[1], buffer);
      for (std::int64_t row = 0; row < tile.rows.length; ++row) {
        simd_.softmax(x[row], length_, log_, y[row]);
      }
      flush(tile, 1, call.operands[1], y);
    });
  }

 private:
  bool log_;
  Buffer<float> buffer_;
};

class CrossEntropyKernel final : public RowKernel {
 public:
  CrossEntropyKernel(const Machine& machine, const ir::CrossEntropy& cross_entropy,
                     const ir::Problem& problem)
      : RowKernel(machine, "cross_entropy", along_rows(operands_of(problem))),
        ignored_(cross_entropy.ignored) {
    if (!has_float_rows(operands_[logits])) buffer_ = reserve_tile();
  }

  void run(const Call& call) const override {
    IndexCheck check(length_);
    for_each_tile([&](const Tile& tile, int worker) {
      const auto plane = [&](int at) { return tile.of(operands_[at], call.operands[at]); };
      const Rows x = load(tile, logits, call.operands[logits], buffer_.of(call, worker));
      const Plane chosen = plane(targets);
      const Plane outputs[] = {plane(losses), plane(largest), plane(log_totals)};
      for (std::int64_t row = 0; row < tile.rows.length; ++row) {
        const Normalizer terms = simd_.normalizer(x[row], length_);
        const std::int64_t target = index_at(chosen, row);
        const bool counts = target != ignored_ && check(target);
        const float loss = counts ? (terms.largest - x[row][target]) + terms.log_total : 0.0F;
        *reinterpret_cast<float*>(outputs[0].at(row, 0)) = loss;
        *reinterpret_cast<float*>(outputs[1].at(row, 0)) = terms.largest;
        *reinterpret_cast<float*>(outputs[2].at(row, 0)) = terms.log_total;
      }
    });
    check.report("cross_entropy");
  }

 private:
  enum Role : std::uint8_t { logits, targets, losses, largest, log_totals };

  /// Broadcasts the operands that have one element for each row of the logits.
  static std::vector<ir::Operand> along_rows(std::vector<ir::Operand> operands) {
    for (ir::Operand& operand : std::span(operands).subspan(targets)) {
      operand.strides.insert(operand.rank(), 0);
      operand.shape = operands[logits].shape;
    }
    return operands;
  }

  std::int64_t ignored_;
  Buffer<float> buffer_;
};

class NormKernel final : public RowKernel {
 public:
  NormKernel(const Machine& machine, const ir::Norm& norm, const ir::Problem& problem)
      : RowKernel(machine, norm.centred ? "layer_norm" : "rms_norm", full_operands(norm, problem)),
        norm_(norm),
        inputs_(problem.inputs.size()),
        keeps_sum_(problem.outputs.size() == 2) {
    if (!std::ranges::all_of(operands_, has_float_rows) || norm.has_residual) {
      buffer_ = reserve_tile();
    }
    if (norm.has_residual && !has_float_rows(operands_[1])) residual_buffer_ = reserve_tile();
    for (std::size_t number = norm.has_residual ? 2 : 1; number < inputs_; ++number) {
      vectors_.push_back(reserve_vector(problem, number));
    }
  }

  void run(const Call& call) const override {
    const RowNorm row_norm{.count = length_,
                           .centred = norm_.centred,
                           .epsilon = std::bit_cast<float>(call.scalars[0]),
                           .weight = norm_.has_weight ? floats(call, vectors_.front()) : nullptr,
                           .bias = norm_.has_bias ? floats(call, vectors_.back()) : nullptr};
    const int output = norm_.has_residual ? 2 : 1;
    for_each_tile([&](const Tile& tile, int worker) {
      float* buffer = buffer_.of(call, worker);
      Rows x = load(tile, 0, call.operands[0], buffer);
      if (norm_.has_residual) x = add_residual(call, tile, x, worker);
      const Rows y = place(tile, output, call.operands[inputs_], buffer);
      for (std::int64_t row = 0; row < tile.rows.length; ++row) {
        simd_.normalize(x[row], row_norm, y[row]);
      }
      flush(tile, output, call.operands[inputs_], y);
    });
  }

 private:
  /// Those of x's shape: x, the residual if there is one, and the outputs.
  static std::vector<ir::Operand> full_operands(const ir::Norm& norm, const ir::Problem& problem) {
    std::vector<ir::Operand> operands = operands_of(problem);
    operands.erase(operands.begin() + (norm.has_residual ? 2 : 1),
                   operands.begin() + std::ssize(problem.inputs));
    return operands;
  }

  Rows add_residual(const Call& call, const Tile& tile, Rows x, int worker) const {
    float* buffer = buffer_.of(call, worker);
    const Rows residual = load(tile, 1, call.operands[1], residual_buffer_.of(call, worker));
    const Rows sum =
        keeps_sum_ ? place(tile, 3, call.operands.back(), buffer) : Rows{buffer, length_};
    for (std::int64_t row = 0; row < tile.rows.length; ++row) {
      simd_.add(x[row], residual[row], length_, sum[row]);
    }
    if (keeps_sum_) flush(tile, 3, call.operands.back(), sum);
    return sum;
  }

  ir::Norm norm_;
  std::size_t inputs_;
  bool keeps_sum_;
  std::vector<Vector> vectors_;
  Buffer<float> buffer_;
  Buffer<float> residual_buffer_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Softmax& softmax,
                                    const ir::Problem& problem) {
  return std::make_unique<SoftmaxKernel>(machine, softmax, problem);
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::CrossEntropy& cross_entropy,
                                    const ir::Problem& problem) {
  return std::make_unique<CrossEntropyKernel>(machine, cross_entropy, problem);
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Norm& norm,
                                    const ir::Problem& problem) {
  return std::make_unique<NormKernel>(machine, norm, problem);
}

}  // namespace tenslet::cpu
