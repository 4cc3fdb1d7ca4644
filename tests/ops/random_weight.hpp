// Random quantized weights of any format, written byte by byte as ir/quantized.hpp describes them,
// together with the values that they stand for.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include <tenslet/tenslet.hpp>

#include "base/arithmetic.hpp"
#include "ir/quantized.hpp"

namespace tenslet {

inline constexpr std::array all_weight_formats{
    WeightFormat::q4_0, WeightFormat::q4_1, WeightFormat::q5_0,
    WeightFormat::q5_1, WeightFormat::q8_0, WeightFormat::q4_k,
    WeightFormat::q5_k, WeightFormat::q6_k, WeightFormat::uint4};

/// A matrix [out, in] on the default device, whose weights are at most about 1 in size.
class RandomWeight {
 public:
  QuantizedWeight weight;
  /// Exact, and row by row.
  std::vector<double> values;
  /// Likewise: what the middle code of each weight's group stands for, in formats with an offset.
  std::vector<double> centres;

  RandomWeight(WeightFormat format, std::int64_t out, std::int64_t in, unsigned seed = 0)
      : weight{{}, out, in, format},
        values(out * in),
        centres(out * in),
        layout_(ir::quantized::layout_of(format)),
        random_(seed + 1) {
    const Shape shape{ceil_div(out, 16), ceil_div(in, 128), layout_.block_bytes()};
    std::vector<std::uint8_t> bytes(shape[0] * shape[1] * shape[2]);
    for (std::int64_t row = 0; row < out; ++row) {
      for (std::int64_t column = 0; column < in; column += 32) {
        block_ = &bytes[(row / 16 * shape[1] + column / 128) * shape[2]];
        write_group(row, column);
      }
    }
    weight.data = tensor(bytes, shape);
  }

  /// The values, rounded to float32, on the default device.
  Tensor matrix() const {
    return tensor(std::vector<float>(values.begin(), values.end()), Shape{weight.out, weight.in});
  }

 private:
  using Scaling = ir::quantized::Scaling;

  /// In [0, count).
  int draw(int count) { return static_cast<int>(random_() % count); }

  /// Writes a float16 from half of `size` up to `size`, a power of two of either sign.
  double write_half(std::int64_t at, double size) {
    const int exponent = std::ilogb(size) - 1;
    const int fraction = draw(1024);
    const int bits = (size < 0 ? 0x8000 : 0) | (exponent + 15) << 10 | fraction;
    block_[at] = static_cast<std::uint8_t>(bits);
    block_[at + 1] = static_cast<std::uint8_t>(bits >> 8);
    return size / 2 * (1 + fraction / 1024.0);
  }

  int write_byte(std::int64_t at, int value) {
    block_[at] = static_cast<std::uint8_t>(value);
    return value;
  }

  void write_code(std::int64_t lane, std::int64_t lower, std::int64_t column, int code) {
    const std::int64_t at = column / 16 * 512 + lane * 16 + column % 16;
    if (layout_.bits == 8) {
      write_byte(lower * layout_.high_bits_at + at, code);
      return;
    }
    write_byte(at, block_[at] | (code & 15) << 4 * lower);
    const std::int64_t extra = layout_.bits - 4;
    const std::int64_t shift = extra * (column / 4);
    const std::int64_t high =
        layout_.high_bits_at + (lane * 2 * extra + shift / 4) * 4 + column % 4;
    if (extra > 0) write_byte(high, block_[high] | code >> 4 << (shift % 4 + 4 * lower));
  }

  void write_group(std::int64_t row, std::int64_t first) {
    const std::int64_t lane = row % 8 * 4 + first % 128 / 32;
    const std::int64_t lower = row / 8 % 2;
    const std::int64_t own = layout_.scales_at() + lane * 4 + lower * 2;
    const std::int64_t extras = layout_.extras_at();
    const std::int64_t pair = row % 8 * 2 + lower;
    const int middle = 1 << (layout_.bits - 1);
    const double step = 1.0 / middle;
    const bool starts_block = first % 128 == 0;

    std::array<double, 2> scales{};
    double offset = 0;
    int zero = 0;
    switch (layout_.scaling) {
      case Scaling::symmetric:
        scales.fill(write_half(own, draw(2) == 0 ? step : -step));
        zero = middle;
        break;
      case Scaling::offset:
        scales.fill(write_half(own, step));
        offset = write_half(extras + lane * 4 + lower * 2, -1);
        break;
      case Scaling::zero_point:
        scales.fill(write_half(own, step / 2));
        zero = write_byte(extras + lane * 2 + lower, draw(17));
        break;
      case Scaling::two_level:
        if (starts_block) d_ = write_half(extras + pair * 4, step / 64);
        if (starts_block) dmin_ = write_half(extras + pair * 4 + 2, 1.0 / 64);
        scales.fill(d_ * write_byte(own, draw(64)));
        offset = -dmin_ * write_byte(own + 1, draw(64));
        break;
      case Scaling::two_level_symmetric:
        if (starts_block) d_ = write_half(extras + pair * 2, step / 128);
        for (const int half : {0, 1}) scales[half] = d_ * write_byte(own + half, draw(256) - 128);
        zero = middle;
        break;
    }
    for (int column = 0; column < 32; ++column) {
      const int code = draw(2 * middle);
      write_code(lane, lower, column, code);
      const std::int64_t at = row * weight.in + first + column;
      values[at] = scales[column / 16] * (code - zero) + offset;
      const bool has_offset =
          layout_.scaling == Scaling::offset || layout_.scaling == Scaling::two_level;
      centres[at] = has_offset ? scales[0] * middle + offset : 0;
    }
  }

  ir::quantized::Layout layout_;
  std::minstd_rand random_;
  /// Where it is writing, and that row's factors in this block.
  std::uint8_t* block_ = nullptr;
  double d_ = 0;
  double dmin_ = 0;
};

}  // namespace tenslet
