// Softmax and the norms. Each works on a whole row of floats at a time: where it lies, if it is
// contiguous f32, and otherwise in a buffer.
#include <bit>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

bool has_float_rows(const ir::Operand& operand) {
  return operand.dtype == float32 && (operand.strides[-1] == 1 || operand.shape[-1] == 1);
}

/// Rows of floats, `pitch` apart.
struct Rows {
  float* data;
  std::int64_t pitch;

  float* operator[](std::int64_t row) const { return data + row * pitch; }
};

class RowKernel : public Kernel {
 protected:
  /// The operands share a shape, and the first is x.
  RowKernel(const Machine& machine, const char* kernel_name, std::vector<ir::Operand> operands)
      : Kernel(machine, kernel_name),
        operands_(std::move(operands)),
        length_(operands_[0].shape[-1]) {
    const ir::Operand& x = operands_[0];
    const int axes = simplify_axes(operands_, 0, x.rank() - 1, x);
    // Neighbouring rows of a transposed operand share cache lines, so they are loaded together.
    const bool is_transposed = axes > 0 && x.strides[axes - 1] == 1;
    const std::int64_t rows = std::max(is_transposed ? max_lanes : 1, tile_elements / length_);
    grid_ =
        Grid(x.shape, 0, axes + 1, {axes > 0 ? axes - 1 : Side::no_axis, rows}, {axes, length_});
    grain_ = grain_for(grid_.tile_size());
  }

  Buffer<float> reserve_tile() {
    return reserve(grid_.tile_size(), pool_.workers(grid_.count(), grain_));
  }

  /// Calls `body(tile, worker)` for every tile of whole rows.
  template <class Body>
  void for_each_tile(const Body& body) const {
    pool_.split(grid_.count(), grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      for (std::int64_t number = begin; number < end; ++number) body(grid_[number], worker);
    });
  }

  /// The operand's own rows if they are of floats, or else the buffer's.
  Rows place(const Tile& tile, int operand, std::byte* base, float* buffer) const {
    if (!has_float_rows(operands_[operand])) return {buffer, length_};
    const Plane plane = tile.of(operands_[operand], base);
    return {reinterpret_cast<float*>(plane.data), plane.row_stride};
  }

  Rows load(const Tile& tile, int operand, std::byte* base, float* buffer) const {
    if (!has_float_rows(operands_[operand])) {
      simd_.load(tile.of(operands_[operand], base), buffer, length_);
    }
    return place(tile, operand, base, buffer);
  }

  /// Completes the writing of rows from `place`.
  void flush(const Tile& tile, int operand, std::byte* base, Rows rows) const {
    if (!has_float_rows(operands_[operand])) {
      simd_.store(rows.data, rows.pitch, tile.of(operands_[operand], base));
    }
  }

  std::vector<ir::Operand> operands_;
  std::int64_t length_;

 private:
  static constexpr std::int64_t tile_elements = 2048;

  Grid grid_;
  std::int64_t grain_;
};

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
      const ir::Operand& vector = problem.inputs[number];
      vectors_.push_back({vector, number, reserve(has_float_rows(vector) ? 0 : length_)});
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
  /// The weight or the bias.
  struct Vector {
    ir::Operand operand;
    std::size_t number;
    Buffer<float> buffer;
  };

  /// Those of x's shape: x, the residual if there is one, and the outputs.
  static std::vector<ir::Operand> full_operands(const ir::Norm& norm, const ir::Problem& problem) {
    std::vector<ir::Operand> operands = operands_of(problem);
    operands.erase(operands.begin() + (norm.has_residual ? 2 : 1),
                   operands.begin() + std::ssize(problem.inputs));
    return operands;
  }

  const float* floats(const Call& call, const Vector& vector) const {
    std::byte* base = call.operands[vector.number];
    if (has_float_rows(vector.operand)) return reinterpret_cast<const float*>(base);
    simd_.load(Tile{.columns = {0, length_}}.of(vector.operand, base), vector.buffer.of(call), 0);
    return vector.buffer.of(call);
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

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Norm& norm,
                                    const ir::Problem& problem) {
  return std::make_unique<NormKernel>(machine, norm, problem);
}

}  // namespace tenslet::cpu
