// Max and average pools, on the primitive for images.
#include "ops/pooling.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/formula.hpp"
#include "ops/layout.hpp"
#include "ops/windows.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using Kind = ir::Pool::Kind;

/// Kernels visit the taps on the padding too. This keeps them to a few times those on the image, or
/// to a small number.
constexpr std::int64_t free_padding = 128;

void check_padding(std::string_view name, const ops::Sliding& sliding, int axis,
                   std::int64_t length, std::int64_t windows) {
  const std::int64_t padding = sliding.padding[axis];
  const std::int64_t dilation = sliding.dilation[axis];
  require(padding <= sliding.size[axis] / 2,
          "{}: padding must be at most half the window's size of {}, but is {}", name,
          sliding.size[axis], padding);
  require(padding <= std::max(length, free_padding),
          "{}: padding must be at most {}, or the axis's length of {}, but is {}", name,
          free_padding, length, padding);
  // Only taps that are further apart than the image is long can step over it.
  for (std::int64_t at = 0; at < windows && dilation > length; ++at) {
    const std::int64_t start = at * sliding.stride[axis] - padding;
    if (start >= 0) break;
    require(start + round_up(-start, dilation) < length,
            "{}: with a dilation of {} on an axis of {}, a window holds only padding", name,
            dilation, length);
  }
}

ops::Windows checked_windows(std::string_view name, const Tensor& x, const ops::Sliding& sliding) {
  const int axes = sliding.axes();
  ops::require_image(name, x, axes);
  ops::require_pixels(name, x, axes);
  ops::require_window(name, sliding);
  const Shape image = ops::spatial_shape(x, axes);
  const Shape counts = ops::count_windows(name, image, sliding);
  for (int axis = 0; axis < axes; ++axis) {
    check_padding(name, sliding, axis, image[axis], counts[axis]);
  }
  const Dims size = sliding.planar().size;
  require(size[0] * size[1] <= std::numeric_limits<int>::max(),
          "{}: a window must have under 2^31 taps, but is {} by {}", name, size[0], size[1]);
  return {sliding, image, counts, x.rank() - axes};
}

Tensor pool_images(std::string_view name, Kind kind, const Tensor& x, const ops::Sliding& sliding) {
  const ir::Pool pool{
      .kind = kind,
      .size = {static_cast<int>(sliding.size[0]), static_cast<int>(sliding.size[1])},
      .window = ops::window_of(sliding)};
  const Shape counts = ops::count_windows(name, ops::spatial_shape(x, 2), sliding);
  Tensor result = ops::empty_in_order({x.size(0), x.size(1), counts[0], counts[1]},
                                      ops::memory_order({&x, 1}), x.dtype(), x.device());
  dispatch(name, pool, {&x, 1}, {&result, 1});
  if (autograd::needs(x)) {
    autograd::record(name, result, {x}, {x}, [pool](autograd::Backward& backward) {
      dispatch("pool gradient", ir::PoolGradient{pool},
               std::array{backward.gradient(), backward.saved(0)},
               std::array{backward.destination(0)});
    });
  }
  return result;
}

/// Pools each plane, and then along the depth. In that order the first of equals stays the first.
Tensor pool_volumes(std::string_view name, Kind kind, const Tensor& x,
                    const ops::Sliding& sliding) {
  // The depth merges with the axis outside it in memory, so that the images are a view.
  const bool is_channels_last = x.size(1) > 1 && x.strides()[1] == 1;
  const Tensor images = is_channels_last ? flatten(x.transpose(1, 2), 0, 1) : flatten(x, 1, 2);
  Tensor planes = pool_images(name, kind, images, sliding.planar());
  planes = is_channels_last ? unflatten(planes, 0, {x.size(0), x.size(2)}).transpose(1, 2)
                            : unflatten(planes, 1, {x.size(1), x.size(2)});
  const Tensor pooled =
      pool_images(name, kind, flatten(planes, 3, 4), sliding.select({0, ops::Sliding::unit_axis}));
  return unflatten(pooled, 3, ops::spatial_shape(planes, 2));
}

Tensor pool(std::string_view name, Kind kind, const Tensor& input, const ops::Sliding& sliding) {
  return ops::with_batch(name, input, sliding.axes(), [&](const Tensor& x) {
    if (x.rank() == 5) return pool_volumes(name, kind, x, sliding);
    if (x.rank() == 4) return pool_images(name, kind, x, sliding);
    return pool_images(name, kind, x.unsqueeze(2), sliding.planar()).squeeze(2);
  });
}

template <int N>
ops::Sliding sliding_of(SizeNd<N> size, const MaxPoolNdOptions<N>& options) {
  return ops::sliding_of<N>(size, options.stride.value_or(size), options.padding, options.dilation,
                            options.ceil_mode);
}

Tensor max_pool(std::string_view name, const Tensor& x, const ops::Sliding& sliding) {
  checked_windows(name, x, sliding);
  return pool(name, Kind::max, x, sliding);
}

ValuesAndIndices max_pool_with_indices(std::string_view name, const Tensor& x,
                                       const ops::Sliding& sliding) {
  const ops::Windows windows = checked_windows(name, x, sliding);
  const Tensor positions = windows.view(ops::pixel_positions(name, x, sliding.axes()), -1);
  const Tensor values = pool(name, Kind::max, x, sliding);
  Tensor maxima = values.detach();
  Dims taps;
  while (maxima.rank() < positions.rank()) {
    taps.push_back(maxima.rank());
    maxima = maxima.unsqueeze(-1);
  }
  return {values, ops::find_maxima(name, windows.view(x), positions, maxima, taps)};
}

/// Adds zeros until even the last window lies on x and its padding, and so counts every tap.
Tensor with_whole_windows(const Tensor& x, const ops::Windows& windows) {
  std::vector<std::int64_t> amounts;
  for (int axis = windows.sliding.axes() - 1; axis >= 0; --axis) {
    amounts.push_back(0);
    amounts.push_back(
        std::max<std::int64_t>(windows.overhang(axis) - windows.sliding.padding[axis], 0));
  }
  return std::ranges::max(amounts) > 0 ? pad(x, amounts) : x;
}

template <int N>
Tensor avg_pool(std::string_view name, const Tensor& x, SizeNd<N> size,
                const AvgPoolNdOptions<N>& options) {
  ops::Sliding sliding = ops::sliding_of<N>(size, options.stride.value_or(size), options.padding, 1,
                                            options.ceil_mode);
  const ops::Windows windows = checked_windows(name, x, sliding);
  if (!options.divisor_override) {
    const Kind kind = options.count_include_pad ? Kind::padded_mean : Kind::mean;
    // The two passes over a volume round only once.
    return pool(name, kind, N == 3 ? x.to(float32) : x, sliding).to(x.dtype());
  }
  require(*options.divisor_override != 0, "{}: divisor_override must not be zero", name);
  double gain = 1 / static_cast<double>(*options.divisor_override);
  for (const std::int64_t taps : sliding.size) gain *= static_cast<double>(taps);
  sliding.ceil_mode = false;
  const Tensor whole = with_whole_windows(x.to(float32), windows);
  return (pool(name, Kind::padded_mean, whole, sliding) * gain).to(x.dtype());
}

}  // namespace

Tensor ops::pixel_positions(std::string_view operation, const Tensor& x, int axes) {
  const Shape shape = spatial_shape(x, axes);
  const std::int64_t pixels = element_count(shape);
  require<UnsupportedError>(pixels <= std::numeric_limits<std::int32_t>::max(),
                            "{}: int32 cannot count the pixels of x {}", operation, x.shape());
  return with_rank(arange(pixels, int32, x.device()).reshape(shape), x.rank());
}

// The greatest score is the position of the last NaN or, if there is none, the complement of the
// first maximum's position.
Tensor ops::find_maxima(std::string_view operation, const Tensor& windows, const Tensor& positions,
                        const Tensor& maxima, const Dims& taps) {
  MapBuilder search(operation);
  const Term value = load(search, windows);
  const Term position = load(search, positions);
  const Term is_maximum = both(equal(value, load(search, maxima)), at_most(0, position));
  const Term plain = select(is_maximum, -1 - position, std::numeric_limits<std::int32_t>::min());
  const Term score = select(equal(value, value), plain, position);
  const Tensor best = search.reduce(ir::Reduce::Kind::max, score.value, taps, false, int32);

  MapBuilder map(operation);
  const Term found = load(map, best);
  return map.evaluate(select(less(found, 0), -1 - found, found).value, int32);
}

Tensor max_pool1d(const Tensor& x, std::int64_t size, const MaxPool1dOptions& options) {
  return max_pool("max_pool1d", x, sliding_of(size, options));
}

Tensor max_pool2d(const Tensor& x, Size2d size, const MaxPoolOptions& options) {
  return max_pool("max_pool2d", x, sliding_of(size, options));
}

Tensor max_pool3d(const Tensor& x, Size3d size, const MaxPool3dOptions& options) {
  return max_pool("max_pool3d", x, sliding_of(size, options));
}

ValuesAndIndices max_pool1d_with_indices(const Tensor& x, std::int64_t size,
                                         const MaxPool1dOptions& options) {
  return max_pool_with_indices("max_pool1d", x, sliding_of(size, options));
}

ValuesAndIndices max_pool2d_with_indices(const Tensor& x, Size2d size,
                                         const MaxPoolOptions& options) {
  return max_pool_with_indices("max_pool2d", x, sliding_of(size, options));
}

ValuesAndIndices max_pool3d_with_indices(const Tensor& x, Size3d size,
                                         const MaxPool3dOptions& options) {
  return max_pool_with_indices("max_pool3d", x, sliding_of(size, options));
}

Tensor avg_pool1d(const Tensor& x, std::int64_t size, const AvgPool1dOptions& options) {
  return avg_pool("avg_pool1d", x, size, options);
}

Tensor avg_pool2d(const Tensor& x, Size2d size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool2d", x, size, options);
}

Tensor avg_pool3d(const Tensor& x, Size3d size, const AvgPool3dOptions& options) {
  return avg_pool("avg_pool3d", x, size, options);
}

Tensor global_avg_pool2d(const Tensor& x) {
  ops::require_image("global_avg_pool2d", x, 2);
  return mean(x, {-2, -1});
}

}  // namespace tenslet
