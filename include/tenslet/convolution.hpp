// Convolution, pooling and batch norm. The rules at the head of ops.hpp hold.
//
// Images are [batch, channels, height, width] of a float dtype, in any layout. Channels-last, where
// the channels of a pixel are neighbours in memory, is the fastest. Along each axis an image with
// its padding, a stride and a window's reach are each under 2^30.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/settings.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// A number for each axis of an image, or one for both.
struct Size2d {
  Size2d(std::int64_t both) : height(both), width(both) {}
  Size2d(std::int64_t down, std::int64_t across) : height(down), width(across) {}
  bool operator==(const Size2d&) const = default;

  std::int64_t height;
  std::int64_t width;
};

struct Conv2dOptions {
  Size2d stride = 1;
  /// Zeros, on both sides.
  Size2d padding = 0;
  Size2d dilation = 1;
  /// Divides the channels and the filters. Each filter sees the channels of its own group.
  std::int64_t groups = 1;
  /// The thread's setting by default.
  std::optional<Precision> precision{};
};

struct Conv1dOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  std::optional<Precision> precision{};
};

/// Correlates x with weight [filters, channels / groups, rows, columns] of its dtype, and adds bias
/// [filters] of any float dtype. The result [batch, filters, height, width] is channels-last.
TENSLET_API Tensor conv2d(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {},
                          const Conv2dOptions& options = {});
/// Likewise, for x [batch, channels, length] and weight [filters, channels / groups, taps].
TENSLET_API Tensor conv1d(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {},
                          const Conv1dOptions& options = {});

struct Im2colOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
};

/// The row-major matrix [channels * rows * columns, batch * height * width] that has a column for
/// each position of a window of `size` rows and columns. `conv2d` makes no such matrix.
TENSLET_API Tensor im2col(const Tensor& x, Size2d size, const Im2colOptions& options = {});

struct MaxPoolOptions {
  /// The window's size by default.
  std::optional<Size2d> stride{};
  /// At most half the window's size.
  Size2d padding = 0;
  Size2d dilation = 1;
  /// Whether a last window may stick out past the padding.
  bool ceil_mode = false;
};

struct AvgPoolOptions {
  std::optional<Size2d> stride{};
  Size2d padding = 0;
  bool ceil_mode = false;
  /// Whether the padding counts, as zeros.
  bool count_include_pad = true;
};

/// The greatest element of each window. NaN wins, and the first of equals gets the gradient. The
/// result is laid out like x. Throws if a window would hold only padding.
TENSLET_API Tensor max_pool2d(const Tensor& x, Size2d size, const MaxPoolOptions& options = {});
/// The mean of each window, laid out like x.
TENSLET_API Tensor avg_pool2d(const Tensor& x, Size2d size, const AvgPoolOptions& options = {});
/// The mean of each channel of each image: [batch, channels].
TENSLET_API Tensor global_avg_pool2d(const Tensor& x);

struct BatchNormOptions {
  /// True normalises by the batch's own statistics, and false by the running ones.
  bool training = false;
  /// How far the running statistics move towards the batch's, in [0, 1].
  float momentum = 0.1F;
  float eps = 1e-5F;
};

/// Normalises each channel of x [batch, channels, ...], then scales and shifts it. The other
/// tensors are [channels], of any float dtype. In training each channel needs two values or more,
/// and the running statistics, if given, are updated in place, with the unbiased variance.
TENSLET_API Tensor batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                              const std::optional<Tensor>& running_var,
                              const std::optional<Tensor>& weight = {},
                              const std::optional<Tensor>& bias = {},
                              const BatchNormOptions& options = {});

}  // namespace tenslet
