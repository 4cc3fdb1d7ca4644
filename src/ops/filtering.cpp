#include "ops/filtering.hpp"

#include <array>
#include <limits>

#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "ops/map_builder.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::ops {

void require_filters(std::string_view operation, const Tensor& x, const Tensor& weight,
                     const std::optional<Tensor>& bias, std::int64_t groups, WeightOrder order) {
  const bool is_transposed = order == WeightOrder::channels_first;
  require(weight.rank() == x.rank(), "{}: expected a weight [{} / groups, {}], but got {}",
          operation, is_transposed ? "channels, filters" : "filters, channels",
          axis_names(x.rank() - 2), weight.shape());
  require(x.dtype() == weight.dtype(),
          "{}: x and weight must have one dtype, but have {} and {}; cast one", operation,
          x.dtype(), weight.dtype());
  require_same_device(operation, x, weight);
  require(groups > 0 && groups <= std::numeric_limits<int>::max(),
          "{}: groups must be positive and under 2^31, but is {}", operation, groups);
  require(weight.size(0) % groups == 0, "{}: {} groups do not divide the {} {} of weight {}",
          operation, groups, weight.size(0), is_transposed ? "channels" : "filters",
          weight.shape());
  const std::int64_t channels = is_transposed ? weight.size(0) / groups : weight.size(1);
  require(x.size(1) % groups == 0 && x.size(1) / groups == channels,
          "{}: x {} has {} channels, but weight {} expects {} in each of {} groups", operation,
          x.shape(), x.size(1), weight.shape(), channels, groups);
  if (!bias) return;
  const std::int64_t filters = is_transposed ? weight.size(1) * groups : weight.size(0);
  require_float(operation, "bias", bias->dtype());
  require_same_device(operation, x, *bias);
  require(bias->shape() == Shape{filters}, "{}: weight {} needs a bias [{}], but got {}", operation,
          weight.shape(), filters, bias->shape());
}

ir::Filtering filtering_of(const Sliding& sliding, std::int64_t groups,
                           std::optional<Precision> precision) {
  Settings settings = current_settings();
  settings.precision = precision.value_or(settings.precision);
  return {window_of(sliding), static_cast<int>(groups), settings};
}

Tensor empty_channels_last(const Tensor& x, std::int64_t channels, const Shape& image) {
  Shape shape{x.size(0), channels};
  for (const std::int64_t size : image) shape.push_back(size);
  const Dims order = image.size() == 1 ? Dims{0, 2, 1} : Dims{0, 2, 3, 1};
  return empty_in_order(shape, order, x.dtype(), x.device());
}

void run_convolution(std::string_view operation, const ir::Filtering& filtering, const Tensor& x,
                     const Tensor& weight, const std::optional<Tensor>& bias,
                     const Tensor& result) {
  const Tensor addend = bias ? bias->unsqueeze(1).unsqueeze(2).expand(result.shape()) : Tensor();
  if (x.numel() == 0) {
    MapBuilder map(operation);
    return map.store(bias ? map.load(addend, ir::Type::f32) : map.zero(ir::Type::f32), result);
  }
  ir::Conv conv{filtering};
  if (bias) {
    ir::Expr& epilogue = conv.epilogue;
    const ir::Value term = epilogue.input(1, ir::Type::f32);
    epilogue.results = {epilogue.apply(ir::Op::add, epilogue.results[0], term)};
  }
  const std::array inputs{x, weight, addend};
  dispatch(operation, conv, {inputs.data(), bias ? 3U : 2U}, {&result, 1});
}

// With a stride of one and one group, the adjoint is itself a convolution, with the taps backwards.
// As that it has an epilogue, in which a bias, or the gradients of a ReLU and of a residual, cost
// no pass of their own.
void run_transposed(std::string_view operation, ir::Filtering filtering, const Tensor& x,
                    const Tensor& weight, const std::optional<Tensor>& bias, const Tensor& result) {
  ir::Window& window = filtering.window;
  if (x.numel() > 0 && (filtering.groups > 1 || window.stride != std::array{1, 1})) {
    dispatch(operation, ir::ConvInputGradient{filtering}, std::array{x, weight}, {&result, 1});
    if (bias) result += bias->detach().unsqueeze(1).unsqueeze(2);
    return;
  }
  for (const int axis : {0, 1}) {
    window.padding[axis] = -window.padding[axis];
    window.dilation[axis] = -window.dilation[axis];
  }
  run_convolution(operation, filtering, x, weight.transpose(0, 1), bias, result);
}

}  // namespace tenslet::ops
