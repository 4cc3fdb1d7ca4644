// Kernels that work on a whole row of floats at a time: where it lies, if it is contiguous f32, and
// otherwise in a buffer.
#pragma once

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {

inline bool has_float_rows(const ir::Operand& operand) {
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
    // A row takes several passes.
    grain_ = grain_for(3 * grid_.tile_size());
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
    const MatrixView matrix = tile.of(operands_[operand], base);
    return {reinterpret_cast<float*>(matrix.data), matrix.row_stride};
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

  /// An input as long as a row: a weight or a bias.
  struct Vector {
    ir::Operand operand;
    std::size_t number = 0;
    Buffer<float> buffer;
  };

  Vector reserve_vector(const ir::Problem& problem, std::size_t number) {
    const ir::Operand& operand = problem.inputs[number];
    return {operand, number, reserve(has_float_rows(operand) ? 0 : length_)};
  }

  const float* floats(const Call& call, const Vector& vector) const {
    std::byte* base = call.operands[vector.number];
    if (has_float_rows(vector.operand)) return reinterpret_cast<const float*>(base);
    simd_.load(Tile{.columns = {0, length_}}.of(vector.operand, base), vector.buffer.of(call), 0);
    return vector.buffer.of(call);
  }

  std::vector<ir::Operand> operands_;
  std::int64_t length_;
  Grid grid_;
  std::int64_t grain_;

 private:
  static constexpr std::int64_t tile_elements = 2048;
};

}  // namespace tenslet::cpu
