// Resizing and warping of images. The rules at the head of ops.hpp hold. Results keep x's order of
// axes in memory, so a channels-last image stays channels-last.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// `linear` is for one spatial axis, `bilinear` and `bicubic` for two, and `trilinear` for three.
/// `area` is an adaptive average pool.
enum class InterpolateMode : std::uint8_t {
  nearest,
  nearest_exact,
  linear,
  bilinear,
  bicubic,
  trilinear,
  area,
};

struct InterpolateOptions {
  /// Exactly one of these two is given. It has a number for each spatial axis, or one for all.
  std::vector<std::int64_t> size{};
  std::vector<double> scale_factor{};
  InterpolateMode mode = InterpolateMode::nearest;
  /// Whether the centres of the corner pixels stay in place, and not their outer edges. It is for
  /// the linear and cubic modes.
  bool align_corners = false;
  /// Whether pixels are placed by the ratio of the sizes, and not by `scale_factor` itself.
  bool recompute_scale_factor = false;
  /// Widens the filter where the image shrinks, as Pillow does. It is for `bilinear` and `bicubic`.
  bool antialias = false;
};

/// Resizes x [batch, channels, ...] along its 1, 2 or 3 spatial axes, none of which may be or
/// become empty. x is of a float dtype, or of any in the two nearest modes.
TENSLET_API Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

enum class GridSampleMode : std::uint8_t { bilinear, nearest, bicubic };
/// What lies outside the image: zeros, its nearest pixel, or its mirror image.
enum class GridSamplePadding : std::uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  GridSampleMode mode = GridSampleMode::bilinear;
  GridSamplePadding padding_mode = GridSamplePadding::zeros;
  /// Whether -1 and 1 are the centres of the corner pixels, and not their outer edges.
  bool align_corners = false;
};

/// Reads x [batch, channels, height, width] at the points of `grid` [batch, rows, columns, 2],
/// which are (across, down) from -1 to 1, and gives [batch, channels, rows, columns]. Volumes take
/// a grid [batch, planes, rows, columns, 3], and no `bicubic`. Both are of any float dtype, and
/// both get gradients. Throws if a spatial axis of x is empty.
TENSLET_API Tensor grid_sample(const Tensor& x, const Tensor& grid,
                               const GridSampleOptions& options = {});
/// The grid for a result of shape `size`, of the float affine maps `theta`: [batch, 2, 3] for
/// images, and [batch, 3, 4] for volumes.
TENSLET_API Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners = false);

/// From [..., channels * factor^2, height, width] to [..., channels, height * factor, width *
/// factor], for any dtype. Throws if the sizes do not divide.
TENSLET_API Tensor pixel_shuffle(const Tensor& x, std::int64_t factor);
/// Its inverse.
TENSLET_API Tensor pixel_unshuffle(const Tensor& x, std::int64_t factor);

}  // namespace tenslet
