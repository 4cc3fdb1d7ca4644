// Transposed convolutions. The pixels of a result that lie a stride apart are a phase, which only
// some of the taps reach. Each phase is a convolution with those, so no product is with a zero that
// the stride put between x's pixels.
#include <algorithm>
#include <array>

#include <tenslet/convolution.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/filtering.hpp"
#include "ops/formula.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using ops::as_image;

/// Whether all phases have as many taps and as many pixels, and one view can interleave them. A
/// padding that the stride does not divide starts some phases a pixel later, which strides can
/// express only if those are half of them.
bool has_equal_phases(const ir::Filtering& filtering, const Tensor& weight, const Tensor& result) {
  const ir::Window& window = filtering.window;
  const auto suits = [&](int axis) {
    const int stride = window.stride[axis];
    return window.dilation[axis] == 1 && weight.size(2 + axis) % stride == 0 &&
           result.size(2 + axis) % stride == 0 && 2 * window.padding[axis] % stride == 0;
  };
  return filtering.groups == 1 && window.stride != std::array{1, 1} && suits(0) && suits(1);
}

/// Sub-pixel convolution: one product has the filters of every phase, and one Map interleaves the
/// phases and adds the bias. A product for each phase would take a pass more over the result.
void run_phases_at_once(std::string_view name, ir::Filtering filtering, const Tensor& x,
                        const Tensor& weight, const std::optional<Tensor>& bias,
                        const Tensor& result) {
  const auto [down, across] = filtering.window.stride;
  const auto [top, left] = filtering.window.padding;
  const std::int64_t filters = weight.size(1);
  const std::int64_t rows = weight.size(2) / down;
  const std::int64_t columns = weight.size(3) / across;
  const Tensor stacked = weight.reshape({x.size(1), filters, rows, down, columns, across})
                             .permute({3, 5, 1, 2, 4, 0})
                             .contiguous()
                             .reshape({filters * down * across, rows, columns, x.size(1)});

  const auto pixels = [&](int axis, int stride, int padding) {
    return result.size(axis) / stride + (padding % stride == 0 ? 0 : 1);
  };
  const Tensor phases =
      ops::empty_channels_last(x, stacked.size(0), {pixels(2, down, top), pixels(3, across, left)});
  filtering.window = {.padding = {-(top / down), -(left / across)}, .dilation = {-1, -1}};
  ops::run_convolution(name, filtering, x, stacked.permute({0, 3, 1, 2}), {}, phases);

  // Each axis of the result splits into the pixel of a phase, and the phase's half and place in it.
  Shape split{x.size(0), filters};
  Strides strides{phases.strides()[0], 1};
  std::int64_t offset = 0;
  const auto add_axis = [&](int axis, int stride, int padding, std::int64_t next_phase) {
    const std::int64_t halves = padding % stride == 0 ? 1 : 2;
    const std::int64_t next_pixel = phases.strides()[axis];
    const std::int64_t skipped = padding % stride * next_phase;
    for (const std::int64_t size : {result.size(axis) / stride, halves, stride / halves}) {
      split.push_back(size);
    }
    for (const std::int64_t step : {next_pixel, next_pixel - skipped, next_phase}) {
      strides.push_back(step);
    }
    offset += skipped;
  };
  add_axis(2, down, top, filters * across);
  add_axis(3, across, left, filters);

  ops::MapBuilder map(name);
  ops::Term value = load(map, phases.as_strided(split, strides, offset));
  if (bias) value = value + load(map, bias->reshape({filters, 1, 1, 1, 1, 1, 1}));
  map.store(value.value, result.reshape(split));
}

/// For inputs (x, weight, bias), of which the first two are saved.
void transposed_gradient(autograd::Backward& backward, const ir::Filtering& filtering,
                         bool has_products) {
  constexpr std::string_view name = "transposed convolution gradient";
  const Tensor gradient = as_image(backward.gradient());
  if (gradient.numel() == 0) return;
  if (backward.needs(2)) backward.add(2, gradient.permute({0, 2, 3, 1}));
  if (!has_products) return;
  if (backward.needs(0)) {
    ops::run_convolution(name, filtering, gradient, as_image(backward.saved(1)), {},
                         as_image(backward.destination(0)));
  }
  if (backward.needs(1)) {
    dispatch(name, ir::ConvWeightGradient{filtering},
             std::array{as_image(backward.saved(0)), gradient},
             std::array{as_image(backward.destination(1))});
  }
}

/// Of three axes or of four, into an image of `size`.
Tensor convolve_images(std::string_view name, const Tensor& x, const Tensor& weight,
                       const std::optional<Tensor>& bias, const ir::Filtering& filtering,
                       const Shape& size) {
  Tensor result = ops::empty_channels_last(x, weight.size(1) * filtering.groups, size);
  if (result.numel() > 0) {
    const NoGradScope no_grad;
    const bool at_once =
        x.numel() > 0 && has_equal_phases(filtering, as_image(weight), as_image(result));
    const auto run = at_once ? run_phases_at_once : ops::run_transposed;
    run(name, filtering, as_image(x), as_image(weight), bias, as_image(result));
  }
  using autograd::needs;
  if (needs(x) || needs(weight) || needs(bias)) {
    autograd::record(name, result, {x, weight, bias.value_or(Tensor())},
                     {autograd::only_if(needs(weight), x), autograd::only_if(needs(x), weight)},
                     [filtering, has_products = x.numel() > 0](autograd::Backward& backward) {
                       transposed_gradient(backward, filtering, has_products);
                     });
  }
  return result;
}

/// Each plane of x gives a plane for each of the weight's, and those are added along the depth.
Tensor convolve_volumes(std::string_view name, const Tensor& x, const Tensor& weight,
                        const std::optional<Tensor>& bias, const ir::Filtering& filtering,
                        const ops::Sliding& sliding, const Shape& size) {
  const std::int64_t batch = x.size(0);
  const std::int64_t planes = weight.size(2);
  const Tensor images =
      x.transpose(1, 2).reshape({batch * x.size(2), x.size(1), x.size(3), x.size(4)});
  const Tensor stacked = weight.transpose(1, 2).reshape(
      {x.size(1), planes * weight.size(1), weight.size(3), weight.size(4)});
  const Tensor terms =
      convolve_images(name, images, stacked, {}, filtering, size.slice(1, 3))
          .reshape({batch, x.size(2), filtering.groups, planes, weight.size(1), size[1], size[2]});
  const ops::Windows depth{sliding.select({0}), {size[0]}, {x.size(2)}, 1};
  const Tensor sums =
      depth.sum(name, terms.permute({0, 1, 5, 6, 2, 4, 3}))
          .reshape({batch, size[0], size[1], size[2], weight.size(1) * filtering.groups});
  return (bias ? (sums + *bias).to(x.dtype()) : sums).permute({0, 4, 1, 2, 3});
}

Shape result_size(std::string_view name, const Shape& image, const ops::Sliding& sliding,
                  const Dims& output_padding) {
  Shape size;
  for (int axis = 0; axis < sliding.axes(); ++axis) {
    const std::int64_t extra = output_padding[axis];
    require(extra >= 0 && extra < std::max(sliding.stride[axis], sliding.dilation[axis]),
            "{}: output_padding must be less than the stride {} or the dilation {}, and not "
            "negative, but is {}",
            name, sliding.stride, sliding.dilation, output_padding);
    size.push_back(sliding.span(axis, image[axis]) + extra);
  }
  require(std::ranges::min(size) > 0, "{}: a padding of {} leaves an image of {}", name,
          sliding.padding, size);
  ops::count_windows(name, size, sliding);
  return size;
}

template <int N>
Tensor convolve(std::string_view name, const Tensor& input, const Tensor& weight,
                const std::optional<Tensor>& bias, const ConvTransposeNdOptions<N>& options) {
  return ops::with_batch(name, input, N, [&](const Tensor& x) {
    ops::require_filters(name, x, weight, bias, options.groups, ops::WeightOrder::channels_first);
    ops::require_pixels(name, x, N);
    ops::Sliding sliding = ops::sliding_of<N>(1, options.stride, options.padding, options.dilation);
    sliding.size = ops::spatial_shape(weight, N);
    ops::require_window(name, sliding);
    const Shape size =
        result_size(name, ops::spatial_shape(x, N), sliding, ops::per_axis(options.output_padding));
    const ir::Filtering filtering = ops::filtering_of(sliding, options.groups, options.precision);
    return N == 3 ? convolve_volumes(name, x, weight, bias, filtering, sliding, size)
                  : convolve_images(name, x, weight, bias, filtering, size);
  });
}

}  // namespace

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTranspose1dOptions& options) {
  return convolve("conv_transpose1d", x, weight, bias, options);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTranspose2dOptions& options) {
  return convolve("conv_transpose2d", x, weight, bias, options);
}

Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTranspose3dOptions& options) {
  return convolve("conv_transpose3d", x, weight, bias, options);
}

}  // namespace tenslet
