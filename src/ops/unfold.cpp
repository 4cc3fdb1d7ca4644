// The windows of images as the columns of a matrix, and back.
#include <tenslet/convolution.hpp>

#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/checks.hpp"
#include "ops/windows.hpp"

namespace tenslet {
namespace {

ops::Windows windows_in(std::string_view name, const Shape& image, Size2d size,
                        const Im2colOptions& options) {
  const ops::Sliding sliding =
      ops::sliding_of<2>(size, options.stride, options.padding, options.dilation);
  ops::require_window(name, sliding);
  return {sliding, image, ops::count_windows(name, image, sliding)};
}

}  // namespace

Tensor im2col(const Tensor& x, Size2d size, const Im2colOptions& options) {
  ops::require_image("im2col", x, 2);
  const Tensor columns =
      windows_in("im2col", ops::spatial_shape(x, 2), size, options)
          .copy("im2col", x.rank() == 3 ? x.unsqueeze(0) : x, {1, 4, 5, 0, 2, 3});
  const Shape& shape = columns.shape();
  return columns.reshape({element_count(shape.slice(0, 3)), element_count(shape.slice(3, 6))});
}

Tensor unfold(const Tensor& x, Size2d size, const Im2colOptions& options) {
  return ops::with_batch("unfold", x, 2, [&](const Tensor& images) {
    const Tensor columns = windows_in("unfold", ops::spatial_shape(x, 2), size, options)
                               .copy("unfold", images, {0, 1, 4, 5, 2, 3});
    const Shape& shape = columns.shape();
    return columns.reshape(
        {shape[0], element_count(shape.slice(1, 4)), element_count(shape.slice(4, 6))});
  });
}

Tensor fold(const Tensor& x, Size2d output_size, Size2d size, const Im2colOptions& options) {
  return ops::with_batch("fold", x, 1, [&](const Tensor& columns) {
    const Shape image = ops::per_axis(output_size);
    require(std::ranges::min(image) > 0, "fold: output_size must be positive, but is {}", image);
    const ops::Windows windows = windows_in("fold", image, size, options);
    const std::int64_t taps = size.height * size.width;
    const std::int64_t count = element_count(windows.counts);
    require(columns.size(1) % taps == 0 && columns.size(2) == count,
            "fold: expected x [batch, channels * {}, {}] for these windows, but got {}", taps,
            count, x.shape());
    const Shape split{columns.size(0), columns.size(1) / taps, size.height,
                      size.width,      windows.counts[0],      windows.counts[1]};
    return windows.sum("fold", columns.reshape(split).permute({0, 1, 4, 5, 2, 3}));
  });
}

}  // namespace tenslet
