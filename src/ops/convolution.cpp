// conv2d. conv1d is that on images of one row, and conv3d is that on stacks of planes.
#include <array>

#include <tenslet/convolution.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/filtering.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using ops::as_image;

/// For inputs (x, weight, bias), of which the first two are saved.
void convolution_gradient(autograd::Backward& backward, const ir::Filtering& filtering,
                          bool has_products) {
  constexpr std::string_view name = "convolution gradient";
  const Tensor gradient = as_image(backward.gradient());
  if (gradient.numel() == 0) return;
  if (backward.needs(2)) backward.add(2, gradient.permute({0, 2, 3, 1}));
  if (!has_products) return;
  if (backward.needs(0)) {
    ops::run_transposed(name, filtering, gradient, as_image(backward.saved(1)), {},
                        as_image(backward.destination(0)));
  }
  if (backward.needs(1)) {
    dispatch(name, ir::ConvWeightGradient{filtering},
             std::array{gradient, as_image(backward.saved(0))},
             std::array{as_image(backward.destination(1))});
  }
}

/// Of three axes or of four, into an image of `counts`.
Tensor convolve_images(std::string_view name, const Tensor& x, const Tensor& weight,
                       const std::optional<Tensor>& bias, const ir::Filtering& filtering,
                       const Shape& counts) {
  Tensor result = ops::empty_channels_last(x, weight.size(0), counts);
  {
    const NoGradScope no_grad;
    ops::run_convolution(name, filtering, as_image(x), as_image(weight), bias, as_image(result));
  }
  using autograd::needs;
  if (needs(x) || needs(weight) || needs(bias)) {
    autograd::record(name, result, {x, weight, bias.value_or(Tensor())},
                     {autograd::only_if(needs(weight), x), autograd::only_if(needs(x), weight)},
                     [filtering, has_products = x.numel() > 0](autograd::Backward& backward) {
                       convolution_gradient(backward, filtering, has_products);
                     });
  }
  return result;
}

/// A pixel that is longer than a cache line starts on one. On an H200, a product with 168 channels
/// then takes 42 us in place of 69.
std::int64_t pixel_pitch(std::int64_t channels, DType dtype) {
  const auto line = static_cast<std::int64_t>(128 / size_of(dtype));
  return channels > line ? round_up(channels, line) : channels;
}

/// The planes under one window become the channels of one image. A single product then sums over
/// all the taps, and only the depth is ever unfolded in memory.
Tensor convolve_volumes(std::string_view name, const Tensor& x, const Tensor& weight,
                        const std::optional<Tensor>& bias, const ir::Filtering& filtering,
                        const ops::Sliding& sliding, const Shape& counts) {
  const std::int64_t batch = x.size(0);
  const std::int64_t filters = weight.size(0);
  const std::int64_t planes = weight.size(2);
  const ops::Windows depth{sliding.select({0}), {x.size(2)}, {counts[0]}, 3};
  // Transposing before the planes are repeated moves the fewest single elements.
  const Tensor channels_last = x.permute({0, 2, 3, 4, 1}).contiguous().permute({0, 4, 1, 2, 3});
  const Tensor grouped = channels_last.reshape(
      {batch, filtering.groups, weight.size(1), x.size(2), x.size(3), x.size(4)});
  // Both have the channels of a group innermost, and the planes just outside those.
  const std::int64_t channels = planes * x.size(1);
  const std::int64_t group_channels = planes * weight.size(1);
  Strides strides = contiguous_strides(
      {batch, counts[0], x.size(3), x.size(4), pixel_pitch(channels, x.dtype())});
  strides[-1] = group_channels;
  strides.push_back(weight.size(1));
  strides.push_back(1);
  const Tensor images = depth.copy(name, grouped, {0, 3, 4, 5, 1, 6, 2}, strides)
                            .reshape({batch * counts[0], x.size(3), x.size(4), channels});
  Tensor stacked = weight.permute({0, 3, 4, 2, 1})
                       .reshape({filters, weight.size(3), weight.size(4), group_channels});
  if (const std::int64_t gap = pixel_pitch(group_channels, weight.dtype()) - group_channels;
      gap > 0) {
    stacked = pad(stacked, {0, gap}).slice(-1, 0, group_channels);
  }
  const Dims channels_first{0, 3, 1, 2};
  return convolve_images(name, images.permute(channels_first), stacked.permute(channels_first),
                         bias, filtering, counts.slice(1, 3))
      .reshape({batch, counts[0], filters, counts[1], counts[2]})
      .transpose(1, 2);
}

/// An odd zero needs no copy, since the size of a result says how far the window runs.
Shape keep_size(std::string_view name, const Shape& image, ops::Sliding& sliding) {
  sliding.padding = ops::same_padding(name, sliding);
  Shape padded = image;
  for (int axis = 0; axis < image.size(); ++axis) padded[axis] += (sliding.reach(axis) - 1) % 2;
  return ops::count_windows(name, padded, sliding);
}

template <int N>
Tensor convolve(std::string_view name, const Tensor& input, const Tensor& weight,
                const std::optional<Tensor>& bias, const ConvNdOptions<N>& options) {
  return ops::with_batch(name, input, N, [&](const Tensor& x) {
    ops::require_filters(name, x, weight, bias, options.groups, ops::WeightOrder::filters_first);
    ops::Sliding sliding = ops::sliding_of<N>(1, options.stride, options.padding, options.dilation);
    sliding.size = ops::spatial_shape(weight, N);
    ops::require_window(name, sliding);
    const Shape image = ops::spatial_shape(x, N);
    const Shape counts = options.same_padding ? keep_size(name, image, sliding)
                                              : ops::count_windows(name, image, sliding);
    const ir::Filtering filtering = ops::filtering_of(sliding, options.groups, options.precision);
    return N == 3 ? convolve_volumes(name, x, weight, bias, filtering, sliding, counts)
                  : convolve_images(name, x, weight, bias, filtering, counts);
  });
}

}  // namespace

Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv1dOptions& options) {
  return convolve("conv1d", x, weight, bias, options);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv2dOptions& options) {
  return convolve("conv2d", x, weight, bias, options);
}

Tensor conv3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv3dOptions& options) {
  return convolve("conv3d", x, weight, bias, options);
}

}  // namespace tenslet
