// The geometry that convolutions, pools and `unfold` share, and its checks.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

#include <tenslet/convolution.hpp>

#include "ir/windows.hpp"

namespace tenslet::ops {

constexpr std::int64_t position_limit = std::int64_t{1} << 30;

inline Dims per_axis(std::int64_t size) { return {size}; }
inline Dims per_axis(Size2d size) { return {size.height, size.width}; }
inline Dims per_axis(Size3d size) { return {size.depth, size.height, size.width}; }

/// The sizes of the last `axes` axes.
inline Shape spatial_shape(const Tensor& x, int axes) { return x.shape().slice(-axes, x.rank()); }

/// "height, width" and its kin, for messages.
std::string_view axis_names(int axes);

/// That x is a float [batch, channels, ...] with that many spatial axes, or lacks only the batch.
void require_image(std::string_view operation, const Tensor& x, int axes);
void require_pixels(std::string_view operation, const Tensor& x, int axes);

/// Calls `function` on x with a batch axis. If x had none, the result loses it again.
template <class Function>
Tensor with_batch(std::string_view operation, const Tensor& x, int axes, const Function& function) {
  require_image(operation, x, axes);
  return x.rank() == axes + 2 ? function(x) : function(x.unsqueeze(0)).squeeze(0);
}

/// A window as a caller describes it, with a number for each spatial axis.
struct Sliding {
  /// For `select`: an axis along which the window is one element, and visits each.
  static constexpr int unit_axis = -1;

  Dims size;
  Dims stride;
  Dims padding;
  Dims dilation;
  bool ceil_mode = false;

  int axes() const { return size.size(); }
  std::int64_t reach(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
  /// The size of the image that exactly `count` windows cover. It is over the limit if `count` is.
  std::int64_t span(int axis, std::int64_t count) const {
    return std::min(count - 1, 4 * position_limit) * stride[axis] + reach(axis) - 2 * padding[axis];
  }
  Sliding select(std::initializer_list<int> chosen) const;
  /// The last two axes. A single one is taken as the width of an image of one row.
  Sliding planar() const { return select({axes() > 1 ? axes() - 2 : unit_axis, axes() - 1}); }
};

template <int N>
Sliding sliding_of(SizeNd<N> size, SizeNd<N> stride, SizeNd<N> padding, SizeNd<N> dilation,
                   bool ceil_mode = false) {
  return {per_axis(size), per_axis(stride), per_axis(padding), per_axis(dilation), ceil_mode};
}

/// Throws if a number is out of range. What follows takes a window that has passed.
void require_window(std::string_view operation, const Sliding& sliding);

/// Of `sliding.planar()`.
ir::Window window_of(const Sliding& sliding);

/// How many positions the window takes along each axis of an image. Throws if it does not fit.
Shape count_windows(std::string_view operation, const Shape& image, const Sliding& sliding);

/// The padding before each axis that keeps an image's size, where `reach - 1` is all of it. Throws
/// if there is a stride, or padding already.
Dims same_padding(std::string_view operation, const Sliding& sliding);

/// All the windows of tensors whose spatial axes start at `first_axis`. A tensor of windows has
/// their positions in place of those axes, and after all its other axes one for each axis of taps.
struct Windows {
  Sliding sliding;
  Shape image;
  Shape counts;
  int first_axis = 2;

  /// How far the last window runs past the end of the image, or zero.
  std::int64_t overhang(int axis) const;

  /// A view of x, or of a copy that is padded with `fill`. There is no gradient.
  Tensor view(const Tensor& x, double fill = 0) const;
  /// A row-major copy of that view with its axes in `order`, and with a gradient. Given
  /// `strides`, it is laid out by those.
  Tensor copy(std::string_view operation, const Tensor& x, const Dims& order,
              const std::optional<Strides>& strides = {}) const;
  /// The adjoint: each element is the sum of the taps that fall on it. It has a gradient.
  Tensor sum(std::string_view operation, const Tensor& windows) const;
};

}  // namespace tenslet::ops
