// The packed products of floats. One widens any dtype to float32, and the other keeps bfloat16.
#include <utility>

#include "backends/cpu/kernels/matmul_packed.hpp"

namespace tenslet::cpu {
namespace {

constexpr std::int64_t slice_columns = QuantizedMatrix::slice_columns;

class Float32Matmul final : public PackedMatmul {
 public:
  Float32Matmul(const Machine& machine, const ir::Expr& epilogue, const Layout& layout,
                const std::optional<QuantizedMatrix>& weights)
      : PackedMatmul(machine, "matmul_packed", epilogue, layout,
                     blocking_for(machine.simd, layout.depth(), weights.has_value()), weights),
        panel_(simd_.tile_columns),
        pitch_(padded_pitch(blocking_.depth)),
        a_(reserve(simd_.tile_rows * pitch_, workers_)),
        unpacked_(reserve(weights ? panel_ * pitch_ : 0, workers_)) {}

 private:
  static Blocking blocking_for(const Routines& simd, std::int64_t k, bool is_quantized) {
    constexpr std::int64_t max_depth = 384;
    const std::int64_t unit = k > max_depth ? max_lanes : 1;
    return {.kernel = {simd.tile_rows, simd.tile_columns, 1, 1},
            .depth = even_step(k, max_depth, is_quantized ? slice_columns : unit),
            .unit_words = 1,
            .packing_rows = 24,
            .fetching_columns = 8};
  }

  /// Packs [depth, columns] of b into panels, and pads the last with zeros.
  void pack_matrix(const MatrixView& b, float* to) const {
    const std::int64_t whole_columns = b.columns / panel_ * panel_;
    if (whole_columns < b.columns) std::fill_n(to + whole_columns * b.rows, panel_ * b.rows, 0.0F);
    // Contiguous rows are taken a few at a time, so that each is read from end to end.
    const std::int64_t height = b.column_stride == 1 ? 8 : b.rows;
    for (std::int64_t row = 0; row < b.rows; row += height) {
      const std::int64_t rows = std::min(height, b.rows - row);
      for (std::int64_t column = 0; column < b.columns; column += panel_) {
        simd_.load(b.part(row, column, rows, std::min(panel_, b.columns - column)),
                   to + column * b.rows + row * panel_, panel_);
      }
    }
  }

  void pack(const Call& call, const Block& block, Word* to, int worker) const override {
    auto* const panels = reinterpret_cast<float*>(to);
    if (!weights_) return pack_matrix(part_of_b(call, block), panels);
    float* values = unpacked_.of(call, worker);
    for (std::int64_t at = 0; at < block.columns; at += panel_) {
      const std::int64_t columns = std::min(panel_, block.columns - at);
      weights_->unpack(call.operands[1], {block.column + at, block.first, columns, block.depth},
                       values, pitch_);
      pack_matrix({reinterpret_cast<std::byte*>(values), float32, block.depth, columns, 1, pitch_},
                  panels + at * block.depth);
    }
  }

  void multiply(const Call& call, const Strip& strip, int worker) const override {
    simd_.load(strip.a, a_.of(call, worker), pitch_);
    simd_.multiply({.rows = strip.a.rows,
                    .columns = strip.block.columns,
                    .depth = strip.block.depth,
                    .a = a_.of(call, worker),
                    .a_row_stride = pitch_,
                    .a_depth_stride = 1,
                    .b = reinterpret_cast<const float*>(strip.b),
                    .c = strip.c,
                    .c_pitch = strip.c_pitch,
                    .accumulate = strip.block.first > 0,
                    .ahead = strip.ahead});
  }

  std::int64_t panel_;
  std::int64_t pitch_;
  Buffer<float> a_;
  Buffer<float> unpacked_;
};

class Bf16Matmul final : public PackedMatmul {
 public:
  Bf16Matmul(const Machine& machine, const ir::Expr& epilogue, const Layout& layout,
             const std::optional<QuantizedMatrix>& weights)
      : PackedMatmul(machine, "matmul_bf16", epilogue, layout,
                     blocking_for(*machine.simd.bf16_dots, layout.depth(), weights.has_value()),
                     weights),
        dots_(*simd_.bf16_dots),
        pitch_(2 * padded_pitch(blocking_.depth / 2)),
        a_(reserve<std::uint16_t>(blocking_.kernel.rows * pitch_, workers_)) {}

 private:
  static Blocking blocking_for(const Bf16Routines& dots, std::int64_t k, bool is_quantized) {
    // AMX's strip then takes 32 of the L1 cache's 48 KiB.
    constexpr std::int64_t max_depth = 512;
    Microkernel kernel = dots.kernel;
    if (is_quantized) kernel.depth_unit = slice_columns;
    return {.kernel = kernel,
            .depth = even_step(k, max_depth, kernel.depth_unit),
            .unit_words = kernel.depth_unit / 2,
            .packing_rows = 3 * kernel.rows,
            .fetching_columns = 2 * kernel.rows};
  }

  void pack(const Call& call, const Block& block, Word* to, int) const override {
    if (!weights_) {
      return dots_.pack_columns(part_of_b(call, block), 2 * words_for(block.depth), to);
    }
    const Int8Method& format = simd_.int8_dots->many_rows[weights_->format_number()];
    for_each_tile(call, block, to, [&](Blocks blocks, Word* tile) {
      dots_.pack_quantized(format, blocks, weights_->block_bytes(), tile);
    });
  }

  void multiply(const Call& call, const Strip& strip, int worker) const override {
    const std::int64_t words = words_for(strip.block.depth);
    dots_.pack_rows(strip.a, 2 * words, a_.of(call, worker), pitch_);
    dots_.multiply({.rows = strip.a.rows,
                    .columns = strip.block.columns,
                    .depth = 2 * words,
                    .a = a_.of(call, worker),
                    .a_pitch = pitch_,
                    .b = strip.b,
                    .b_pitch = words * dot_tile_columns,
                    .c = strip.c,
                    .c_pitch = strip.c_pitch,
                    .accumulate = strip.block.first > 0,
                    .ahead = strip.ahead});
  }

  const Bf16Routines& dots_;
  std::int64_t pitch_;
  Buffer<std::uint16_t> a_;
};

}  // namespace

std::unique_ptr<Kernel> make_float_matmul(const Machine& machine, const ir::Expr& epilogue,
                                          const MatmulKernel::Layout& layout,
                                          const std::optional<QuantizedMatrix>& weights) {
  if (layout.operands[0].dtype == bfloat16 && machine.simd.bf16_dots != nullptr) {
    return std::make_unique<Bf16Matmul>(machine, epilogue, layout, weights);
  }
  return std::make_unique<Float32Matmul>(machine, epilogue, layout, weights);
}

}  // namespace tenslet::cpu
