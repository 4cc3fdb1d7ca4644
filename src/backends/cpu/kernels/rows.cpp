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
      : RowKernel(machine, "cross_entropy", by_role(problem)),
        ignored_(cross_entropy.ignored),
        wants_gradient_(cross_entropy.wants_gradient) {
    if (!has_float_rows(operands_[logits]) ||
        (wants_gradient_ && !has_float_rows(operands_[gradient]))) {
      buffer_ = reserve_tile();
    }
  }

  void run(const Call& call) const override {
    IndexCheck check(length_);
    const auto base = [&](Role role) {
      if (!wants_gradient_ || role <= targets || role == gradient) return call.operands[role];
      return call.operands[role == scales ? losses : role + 1];
    };
    for_each_tile([&](const Tile& tile, int worker) {
      const auto matrix = [&](Role role) { return tile.of(operands_[role], base(role)); };
      const auto real = [&](Role role, std::int64_t row) -> float& {
        return *reinterpret_cast<float*>(matrix(role).at(row, 0));
      };
      float* buffer = buffer_.of(call, worker);
      const Rows x = load(tile, logits, base(logits), buffer);
      const Rows to = wants_gradient_ ? place(tile, gradient, base(gradient), buffer) : x;
      const MatrixView chosen = matrix(targets);
      for (std::int64_t row = 0; row < tile.rows.length; ++row) {
        const Normalizer terms = simd_.normalizer(x[row], length_);
        const std::int64_t target = index_at(chosen, row);
        const bool counts = target != ignored_ && check(target);
        real(losses, row) = counts ? (terms.largest - x[row][target]) + terms.log_total : 0.0F;
        real(largest, row) = terms.largest;
        real(log_totals, row) = terms.log_total;
        if (wants_gradient_) differentiate(x[row], target, counts ? real(scales, row) : 0, to[row]);
      }
      if (wants_gradient_) flush(tile, gradient, base(gradient), to);
    });
    check.report(ir::Indexer::cross_entropy);
  }

 private:
  enum Role : std::uint8_t { logits, targets, losses, largest, log_totals, scales, gradient };

  /// Those that have one element for each row of the logits are broadcast along it.
  static std::vector<ir::Operand> by_role(const ir::Problem& problem) {
    std::vector<ir::Operand> operands = operands_of(problem);
    if (problem.inputs.size() > losses) {
      std::rotate(&operands[losses], &operands[largest], &operands[gradient]);
    }
    for (ir::Operand& operand : operands) {
      if (operand.rank() < operands[logits].rank()) operand.strides.insert(operand.rank(), 0);
      operand.shape = operands[logits].shape;
    }
    return operands;
  }

  /// `to` may be `x`.
  void differentiate(const float* x, std::int64_t target, float scale, float* to) const {
    if (scale == 0) {
      std::fill_n(to, length_, 0.0F);
      return;
    }
    simd_.softmax(x, length_, false, to);
    to[target] -= 1;
    std::transform(to, to + length_, to, [scale](float value) { return value * scale; });
  }

  std::int64_t ignored_;
  bool wants_gradient_;
  Buffer<float> buffer_;
};

bool is_half(const ir::Operand& operand) { return size_of(operand.dtype) == 2; }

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
                           .bias = norm_.has_bias ? floats(call, vectors_.back()) : nullptr,
                           .is_half = std::ranges::all_of(operands_, is_half)};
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
