// conv2d and conv1d, which is conv2d on images of one row, and im2col.
#include <array>

#include <tenslet/convolution.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "ops/map_builder.hpp"
#include "ops/windows.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

Tensor as_image(const Tensor& x) { return x.rank() == 3 ? x.unsqueeze(2) : x; }

Size2d extent_of(const Tensor& x) { return {x.rank() == 3 ? 1 : x.size(2), x.size(-1)}; }

void require_operands(std::string_view name, const Tensor& x, const Tensor& weight,
                      const std::optional<Tensor>& bias, std::int64_t groups) {
  ops::require_float(name, "x", x.dtype());
  require(x.dtype() == weight.dtype(),
          "{}: x and weight must have one dtype, but have {} and {}; cast one", name, x.dtype(),
          weight.dtype());
  ops::require_same_device(name, x, weight);
  require(groups > 0 && groups <= std::numeric_limits<int>::max(),
          "{}: groups must be positive and under 2^31, but is {}", name, groups);
  require(weight.size(0) % groups == 0, "{}: {} groups do not divide the {} filters of weight {}",
          name, groups, weight.size(0), weight.shape());
  require(x.size(1) % groups == 0 && x.size(1) / groups == weight.size(1),
          "{}: x {} has {} channels, but weight {} expects {} in each of {} groups", name,
          x.shape(), x.size(1), weight.shape(), weight.size(1), groups);
  if (!bias) return;
  ops::require_float(name, "bias", bias->dtype());
  ops::require_same_device(name, x, *bias);
  require(bias->shape() == Shape{weight.size(0)}, "{}: weight {} needs a bias [{}], but got {}",
          name, weight.shape(), weight.size(0), bias->shape());
}

void run(std::string_view name, const ir::Filtering& filtering, const Tensor& x,
         const Tensor& weight, const std::optional<Tensor>& bias, const Tensor& result) {
  const Tensor addend = bias ? bias->unsqueeze(1).unsqueeze(2).expand(result.shape()) : Tensor();
  if (x.numel() == 0) {
    ops::MapBuilder map(name);
    return map.store(bias ? map.load(addend, ir::Type::f32) : map.zero(ir::Type::f32), result);
  }
  ir::Conv conv{filtering};
  if (bias) {
    ir::Expr& epilogue = conv.epilogue;
    const ir::Value term = epilogue.input(1, ir::Type::f32);
    epilogue.results = {epilogue.apply(ir::Op::add, epilogue.results[0], term)};
  }
  const std::array inputs{x, weight, addend};
  dispatch(name, conv, {inputs.data(), bias ? 3U : 2U}, {&result, 1});
}

/// With a stride of one and one group, x's gradient is itself a convolution: of the result's
/// gradient, with the taps backwards. As that it has an epilogue, in which the gradients of a ReLU
/// and of a residual cost no pass of their own.
void run_input_gradient(ir::Filtering filtering, const Tensor& gradient, const Tensor& weight,
                        const Tensor& destination) {
  constexpr std::string_view name = "convolution gradient";
  ir::Window& window = filtering.window;
  if (filtering.groups > 1 || window.stride != std::array{1, 1}) {
    return dispatch(name, ir::ConvInputGradient{filtering}, std::array{gradient, weight},
                    {&destination, 1});
  }
  for (const int axis : {0, 1}) {
    window.padding[axis] = -window.padding[axis];
    window.dilation[axis] = -window.dilation[axis];
  }
  run(name, filtering, gradient, weight.transpose(0, 1), {}, destination);
}

/// For inputs (x, weight, bias), of which the first two are saved.
void convolution_gradient(autograd::Backward& backward, const ir::Filtering& filtering,
                          bool has_products) {
  const Tensor gradient = as_image(backward.gradient());
  if (gradient.numel() == 0) return;
  if (backward.needs(2)) backward.add(2, gradient.permute({0, 2, 3, 1}));
  if (!has_products) return;
  if (backward.needs(0)) {
    run_input_gradient(filtering, gradient, as_image(backward.saved(1)),
                       as_image(backward.destination(0)));
  }
  if (backward.needs(1)) {
    dispatch("convolution gradient", ir::ConvWeightGradient{filtering},
             std::array{gradient, as_image(backward.saved(0))},
             std::array{as_image(backward.destination(1))});
  }
}

/// Of three axes or of four.
Tensor convolve(std::string_view name, const Tensor& x, const Tensor& weight,
                const std::optional<Tensor>& bias, const Conv2dOptions& options) {
  require_operands(name, x, weight, bias, options.groups);
  const ops::Sliding sliding{extent_of(weight), options.stride, options.padding, options.dilation};
  ir::Filtering filtering{.window = ops::checked_window(name, sliding),
                          .groups = static_cast<int>(options.groups),
                          .settings = current_settings()};
  filtering.settings.precision = options.precision.value_or(filtering.settings.precision);
  const auto [height, width] = ops::count_windows(name, extent_of(x), sliding);

  Shape shape{x.size(0), weight.size(0), height, width};
  if (x.rank() == 3) shape.erase(2);
  const Dims order = x.rank() == 3 ? Dims{0, 2, 1} : Dims{0, 2, 3, 1};
  Tensor result = ops::empty_in_order(shape, order, x.dtype(), x.device());
  {
    const NoGradScope no_grad;
    run(name, filtering, as_image(x), as_image(weight), bias, as_image(result));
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

/// The views between which im2col, and its gradient, copy.
struct Unfolding {
  ops::Sliding sliding;
  Shape image;
  /// [channels, rows, columns, batch, height, width].
  Shape windows;

  Tensor padded_zeros(DType dtype, Device device) const {
    return zeros({image[0], image[1], image[2] + 2 * sliding.padding.height,
                  image[3] + 2 * sliding.padding.width},
                 dtype, device);
  }

  Tensor interior_of(const Tensor& padded) const {
    const auto [top, left] = sliding.padding;
    return padded.slice(2, top, top + image[2]).slice(3, left, left + image[3]);
  }

  Tensor windows_of(const Tensor& padded) const {
    const Strides& by = padded.strides();
    // A step that is never taken may be so long that its stride would overflow.
    const auto step = [&](int axis, std::int64_t size) { return windows[axis] > 1 ? size : 0; };
    return padded.as_strided(
        windows,
        {by[1], by[2] * step(1, sliding.dilation.height), by[3] * step(2, sliding.dilation.width),
         by[0], by[2] * step(4, sliding.stride.height), by[3] * step(5, sliding.stride.width)});
  }
};

/// Windows overlap, but the elements under one tap do not, so the taps add in turn.
void im2col_gradient(autograd::Backward& backward, const Unfolding& unfolding) {
  if (backward.gradient().numel() == 0) return;
  const Tensor gradient = backward.gradient().reshape(unfolding.windows);
  const Tensor sums = unfolding.padded_zeros(float32, gradient.device());
  const Tensor windows = unfolding.windows_of(sums);
  for (std::int64_t row = 0; row < windows.size(1); ++row) {
    for (std::int64_t column = 0; column < windows.size(2); ++column) {
      windows.select(1, row).select(1, column) += gradient.select(1, row).select(1, column);
    }
  }
  backward.add(0, unfolding.interior_of(sums));
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv2dOptions& options) {
  require(x.rank() == 4 && weight.rank() == 4,
          "conv2d: expected x [batch, channels, height, width] and weight [filters, channels / "
          "groups, rows, columns], but got {} and {}",
          x.shape(), weight.shape());
  return convolve("conv2d", x, weight, bias, options);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv1dOptions& options) {
  require(x.rank() == 3 && weight.rank() == 3,
          "conv1d: expected x [batch, channels, length] and weight [filters, channels / groups, "
          "taps], but got {} and {}",
          x.shape(), weight.shape());
  return convolve("conv1d", x, weight, bias,
                  {.stride = {1, options.stride},
                   .padding = {0, options.padding},
                   .dilation = {1, options.dilation},
                   .groups = options.groups,
                   .precision = options.precision});
}

Tensor im2col(const Tensor& x, Size2d size, const Im2colOptions& options) {
  ops::require_image("im2col", x);
  const ops::Sliding sliding{size, options.stride, options.padding, options.dilation};
  ops::checked_window("im2col", sliding);
  const auto [height, width] = ops::count_windows("im2col", extent_of(x), sliding);
  const Shape windows{x.size(1), size.height, size.width, x.size(0), height, width};
  const Unfolding unfolding{sliding, x.shape(), windows};

  Tensor result = empty(windows, x.dtype(), x.device());
  if (result.numel() > 0) {
    const NoGradScope no_grad;
    Tensor padded = x;
    if (options.padding.height > 0 || options.padding.width > 0) {
      padded = unfolding.padded_zeros(x.dtype(), x.device());
      unfolding.interior_of(padded).copy_(x);
    }
    result.copy_(unfolding.windows_of(padded));
  }
  if (autograd::needs(x)) {
    autograd::record("im2col", result, {x}, {}, [unfolding](autograd::Backward& backward) {
      im2col_gradient(backward, unfolding);
    });
  }
  return result.reshape({element_count(windows.slice(0, 3)), element_count(windows.slice(3, 6))});
}

}  // namespace tenslet
