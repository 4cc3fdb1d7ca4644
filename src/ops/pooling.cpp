#include <algorithm>
#include <array>

#include <tenslet/convolution.hpp>

#include "autograd/record.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ops/layout.hpp"
#include "ops/windows.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using Kind = ir::Pool::Kind;

/// Kernels visit the taps on the padding too. This keeps them to a few times those on the image, or
/// to a small number.
constexpr std::int64_t free_padding = 128;

void check_padding(std::string_view name, const ir::Pool& pool, int axis, std::int64_t length,
                   std::int64_t windows) {
  const int padding = pool.window.padding[axis];
  const int dilation = pool.window.dilation[axis];
  require(padding <= pool.size[axis] / 2,
          "{}: padding must be at most half the window's size of {}, but is {}", name,
          pool.size[axis], padding);
  require(padding <= std::max(length, free_padding),
          "{}: padding must be at most {}, or the axis's length of {}, but is {}", name,
          free_padding, length, padding);
  // Only taps that are further apart than the image is long can step over it.
  for (std::int64_t at = 0; at < windows && dilation > length; ++at) {
    const std::int64_t start = at * pool.window.stride[axis] - padding;
    if (start >= 0) break;
    require(start + round_up(-start, dilation) < length,
            "{}: with a dilation of {} on an axis of {}, a window holds only padding", name,
            dilation, length);
  }
}

Tensor run_pool(std::string_view name, Kind kind, const Tensor& x, const ops::Sliding& sliding) {
  ops::require_image(name, x);
  require(x.size(2) > 0 && x.size(3) > 0, "{}: x {} has no pixels", name, x.shape());
  const ir::Pool pool{
      .kind = kind,
      .size = {static_cast<int>(sliding.size.height), static_cast<int>(sliding.size.width)},
      .window = ops::checked_window(name, sliding)};
  const auto [height, width] = ops::count_windows(name, {x.size(2), x.size(3)}, sliding);
  check_padding(name, pool, 0, x.size(2), height);
  check_padding(name, pool, 1, x.size(3), width);
  require(sliding.size.height * sliding.size.width <= std::numeric_limits<int>::max(),
          "{}: a window must have under 2^31 taps, but is {} by {}", name, sliding.size.height,
          sliding.size.width);

  Tensor result = ops::empty_in_order({x.size(0), x.size(1), height, width},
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

}  // namespace

Tensor max_pool2d(const Tensor& x, Size2d size, const MaxPoolOptions& options) {
  return run_pool(
      "max_pool2d", Kind::max, x,
      {size, options.stride.value_or(size), options.padding, options.dilation, options.ceil_mode});
}

Tensor avg_pool2d(const Tensor& x, Size2d size, const AvgPoolOptions& options) {
  return run_pool("avg_pool2d", options.count_include_pad ? Kind::padded_mean : Kind::mean, x,
                  {size, options.stride.value_or(size), options.padding, 1, options.ceil_mode});
}

Tensor global_avg_pool2d(const Tensor& x) {
  ops::require_image("global_avg_pool2d", x);
  return mean(x, {2, 3});
}

}  // namespace tenslet
