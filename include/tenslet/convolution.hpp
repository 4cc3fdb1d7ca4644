// Convolutions, pools, and other operations on the windows and channels of images. The rules at
// the head of ops.hpp hold.
//
// x is [batch, channels, ...] with 1, 2 or 3 spatial axes, of a float dtype, in any layout. It may
// lack the batch axis, and the result then lacks it too. Channels-last, where the channels of a
// pixel are neighbours in memory, is the fastest. Along each axis an image with its padding, a
// stride and a window's reach are each under 2^30.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include <tenslet/export.hpp>
#include <tenslet/normalization.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/settings.hpp>
#include <tenslet/sorting.hpp>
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

/// A number for each axis of a volume, or one for all.
struct Size3d {
  Size3d(std::int64_t all) : depth(all), height(all), width(all) {}
  Size3d(std::int64_t deep, std::int64_t down, std::int64_t across)
      : depth(deep), height(down), width(across) {}
  bool operator==(const Size3d&) const = default;

  std::int64_t depth;
  std::int64_t height;
  std::int64_t width;
};

/// A number for each of N spatial axes.
template <int N>
using SizeNd = std::conditional_t<N == 1, std::int64_t, std::conditional_t<N == 2, Size2d, Size3d>>;

// Convolution. The weight has x's dtype, and the bias [filters] any float dtype. Results are
// channels-last.

template <int N>
struct ConvNdOptions {
  SizeNd<N> stride = 1;
  /// Zeros, on both sides.
  SizeNd<N> padding = 0;
  SizeNd<N> dilation = 1;
  /// Divides the channels and the filters. Each filter sees the channels of its own group.
  std::int64_t groups = 1;
  /// The thread's setting by default.
  std::optional<Precision> precision{};
  /// PyTorch's padding="same": the result has x's size, and an odd zero goes after the image.
  /// Throws unless the stride is one and `padding` is zero.
  bool same_padding = false;
};

using Conv1dOptions = ConvNdOptions<1>;
using Conv2dOptions = ConvNdOptions<2>;
using Conv3dOptions = ConvNdOptions<3>;

/// Correlates x with weight [filters, channels / groups, rows, columns], and adds the bias. The
/// result is [batch, filters, height, width].
TENSLET_API Tensor conv2d(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {},
                          const Conv2dOptions& options = {});
/// Likewise, for x [batch, channels, length] and weight [filters, channels / groups, taps].
TENSLET_API Tensor conv1d(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {},
                          const Conv1dOptions& options = {});
/// Likewise, for x [batch, channels, depth, height, width] and weight [filters, channels / groups,
/// planes, rows, columns]. It holds a copy of x that is planes / stride times as large.
TENSLET_API Tensor conv3d(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {},
                          const Conv3dOptions& options = {});

template <int N>
struct ConvTransposeNdOptions {
  SizeNd<N> stride = 1;
  /// How much is cut from both sides of the result.
  SizeNd<N> padding = 0;
  /// How much is then added at its end. It is less than the stride, or than the dilation.
  SizeNd<N> output_padding = 0;
  std::int64_t groups = 1;
  SizeNd<N> dilation = 1;
  std::optional<Precision> precision{};
};

using ConvTranspose1dOptions = ConvTransposeNdOptions<1>;
using ConvTranspose2dOptions = ConvTransposeNdOptions<2>;
using ConvTranspose3dOptions = ConvTransposeNdOptions<3>;

/// The adjoint of a convolution, for weight [channels, filters / groups, taps...], plus the bias.
/// An axis of size n becomes (n - 1) * stride - 2 * padding + (taps - 1) * dilation + 1 +
/// output_padding, which must be positive.
TENSLET_API Tensor conv_transpose1d(const Tensor& x, const Tensor& weight,
                                    const std::optional<Tensor>& bias = {},
                                    const ConvTranspose1dOptions& options = {});
TENSLET_API Tensor conv_transpose2d(const Tensor& x, const Tensor& weight,
                                    const std::optional<Tensor>& bias = {},
                                    const ConvTranspose2dOptions& options = {});
TENSLET_API Tensor conv_transpose3d(const Tensor& x, const Tensor& weight,
                                    const std::optional<Tensor>& bias = {},
                                    const ConvTranspose3dOptions& options = {});

// The windows of an image, as a matrix. `conv2d` makes no such matrix.

struct Im2colOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
};

/// The row-major matrix [channels * rows * columns, batch * height * width] that has a column for
/// each position of a window of `size` rows and columns.
TENSLET_API Tensor im2col(const Tensor& x, Size2d size, const Im2colOptions& options = {});
/// The same for each image on its own: [batch, channels * rows * columns, height * width].
TENSLET_API Tensor unfold(const Tensor& x, Size2d size, const Im2colOptions& options = {});
/// The adjoint of `unfold`, which adds x's columns into images of `output_size`. Throws unless
/// `unfold` would give x's shape for those images.
TENSLET_API Tensor fold(const Tensor& x, Size2d output_size, Size2d size,
                        const Im2colOptions& options = {});

// Pools. Results are laid out like x.

template <int N>
struct MaxPoolNdOptions {
  /// The window's size by default.
  std::optional<SizeNd<N>> stride{};
  /// At most half the window's size.
  SizeNd<N> padding = 0;
  SizeNd<N> dilation = 1;
  /// Whether a last window may stick out past the padding.
  bool ceil_mode = false;
};

using MaxPool1dOptions = MaxPoolNdOptions<1>;
using MaxPoolOptions = MaxPoolNdOptions<2>;
using MaxPool3dOptions = MaxPoolNdOptions<3>;

/// The greatest element of each window. NaN wins, and the first of equals gets the gradient. Throws
/// if a window would hold only padding.
TENSLET_API Tensor max_pool1d(const Tensor& x, std::int64_t size,
                              const MaxPool1dOptions& options = {});
TENSLET_API Tensor max_pool2d(const Tensor& x, Size2d size, const MaxPoolOptions& options = {});
TENSLET_API Tensor max_pool3d(const Tensor& x, Size3d size, const MaxPool3dOptions& options = {});

/// The same, with the int32 position of each element, row-major over x's spatial axes.
TENSLET_API ValuesAndIndices max_pool1d_with_indices(const Tensor& x, std::int64_t size,
                                                     const MaxPool1dOptions& options = {});
TENSLET_API ValuesAndIndices max_pool2d_with_indices(const Tensor& x, Size2d size,
                                                     const MaxPoolOptions& options = {});
TENSLET_API ValuesAndIndices max_pool3d_with_indices(const Tensor& x, Size3d size,
                                                     const MaxPool3dOptions& options = {});

template <int N>
struct AvgPoolNdOptions {
  std::optional<SizeNd<N>> stride{};
  SizeNd<N> padding = 0;
  bool ceil_mode = false;
  /// Whether the padding counts, as zeros.
  bool count_include_pad = true;
  /// What divides each window's sum, in place of its count. It is not zero.
  std::optional<std::int64_t> divisor_override{};
};

using AvgPool1dOptions = AvgPoolNdOptions<1>;
using AvgPoolOptions = AvgPoolNdOptions<2>;
using AvgPool3dOptions = AvgPoolNdOptions<3>;

/// The mean of each window.
TENSLET_API Tensor avg_pool1d(const Tensor& x, std::int64_t size,
                              const AvgPool1dOptions& options = {});
TENSLET_API Tensor avg_pool2d(const Tensor& x, Size2d size, const AvgPoolOptions& options = {});
TENSLET_API Tensor avg_pool3d(const Tensor& x, Size3d size, const AvgPool3dOptions& options = {});
/// The mean of each channel of each image: [batch, channels].
TENSLET_API Tensor global_avg_pool2d(const Tensor& x);

/// Pools whose result has `output_size`, in which -1 keeps a size. From n elements to m, window i
/// runs from floor(i * n / m) up to ceil((i + 1) * n / m). Throws if a spatial axis of x is empty.
TENSLET_API Tensor adaptive_avg_pool1d(const Tensor& x, std::int64_t output_size);
TENSLET_API Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size);
TENSLET_API Tensor adaptive_avg_pool3d(const Tensor& x, Size3d output_size);
TENSLET_API Tensor adaptive_max_pool1d(const Tensor& x, std::int64_t output_size);
TENSLET_API Tensor adaptive_max_pool2d(const Tensor& x, Size2d output_size);
TENSLET_API Tensor adaptive_max_pool3d(const Tensor& x, Size3d output_size);
TENSLET_API ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& x,
                                                              std::int64_t output_size);
TENSLET_API ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& x, Size2d output_size);
TENSLET_API ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& x, Size3d output_size);

/// `dropout` of whole channels. As in PyTorch, `dropout2d` takes x of three axes as [batch,
/// channels, length].
TENSLET_API Tensor dropout1d(const Tensor& x, double p = 0.5, bool training = true);
TENSLET_API Tensor dropout2d(const Tensor& x, double p = 0.5, bool training = true);
TENSLET_API Tensor dropout3d(const Tensor& x, double p = 0.5, bool training = true);

}  // namespace tenslet
