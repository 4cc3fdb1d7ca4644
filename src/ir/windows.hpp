// The primitives that slide a window over images. Images are [batch, channels, height, width] of
// one float dtype, in any layout. The rules at the head of primitive.hpp hold for these too.
#pragma once

#include <array>
#include <cstdint>

#include <tenslet/settings.hpp>

#include "ir/expr.hpp"

namespace tenslet::ir {

/// Along height, then width. Tap t of output position o reads the input at
/// o * stride - padding + t * dilation, in 30 bits. A Conv's padding and dilation may be negative.
struct Window {
  std::array<int, 2> stride{1, 1};
  /// Before the first position. The output's size says how far the window runs past the last.
  std::array<int, 2> padding{0, 0};
  std::array<int, 2> dilation{1, 1};

  friend bool operator==(const Window&, const Window&) = default;
};

/// What a convolution and its gradients share. No operand of theirs is empty. Weights are
/// [filters, channels / groups, rows, columns], and sums are in f32.
struct Filtering {
  Window window{};
  int groups = 1;
  Settings settings{};

  friend bool operator==(const Filtering&, const Filtering&) = default;
};

/// Inputs are x and the weights. The epilogue, its further inputs and the outputs are as Matmul's,
/// with the shape [batch, filters, height, width].
struct Conv {
  Filtering filtering{};
  Expr epilogue = Expr::identity(Type::f32);

  friend bool operator==(const Conv&, const Conv&) = default;
};

/// From inputs (the result's gradient, the weights) to x's gradient.
struct ConvInputGradient {
  Filtering filtering{};

  friend bool operator==(const ConvInputGradient&, const ConvInputGradient&) = default;
};

/// From inputs (the result's gradient, x) to the weights' gradient, of any float dtype.
struct ConvWeightGradient {
  Filtering filtering{};

  friend bool operator==(const ConvWeightGradient&, const ConvWeightGradient&) = default;
};

/// From one input to one output. Every window holds at least one element of the input.
struct Pool {
  enum class Kind : std::uint8_t {
    /// NaN wins.
    max,
    /// Over the taps that fall on the input.
    mean,
    /// Over the taps that fall on the input, or on as much padding after it as there is before.
    padded_mean,
  };

  Kind kind = Kind::max;
  std::array<int, 2> size{1, 1};
  Window window{};

  friend bool operator==(const Pool&, const Pool&) = default;
};

/// From inputs (the result's gradient, x) to x's gradient. Under `max`, a window's share goes to
/// its first maximum in row-major order or, if it has NaNs, to the last of them.
struct PoolGradient {
  Pool pool{};

  friend bool operator==(const PoolGradient&, const PoolGradient&) = default;
};

}  // namespace tenslet::ir
