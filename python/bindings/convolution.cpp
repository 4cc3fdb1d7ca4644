// Convolution, pooling and batch norm, with PyTorch's arguments in PyTorch's order.
#include <nanobind/stl/pair.h>

#include "layers.hpp"

namespace tenslet::python {

template <>
struct Form<Size2d> {
  using Type = std::variant<std::int64_t, std::pair<std::int64_t, std::int64_t>>;
  static Size2d take(const Type& given) {
    if (const auto* both = std::get_if<0>(&given)) return *both;
    return {std::get<1>(given).first, std::get<1>(given).second};
  }
};

namespace {

using std::int64_t;
using OptionalTensor = const std::optional<Tensor>&;

void bind_functions(nb::module_& module) {
  const auto bias = "bias"_a = nb::none();
  const auto stride = "stride"_a = 1;
  const auto padding = "padding"_a = 0;
  const auto dilation = "dilation"_a = 1;
  const auto precision = "precision"_a = nb::none();
  def(
      module, "conv2d",
      [](const Tensor& x, const Tensor& weight, OptionalTensor addend, Size2d step, Size2d margin,
         Size2d spacing, int64_t groups, std::optional<Precision> mode) {
        return conv2d(x, weight, addend, {step, margin, spacing, groups, mode});
      },
      "Correlates x [batch, channels, height, width] with weight [filters, channels / groups,\n"
      "rows, columns]. The result is channels-last in memory.",
      "x"_a, "weight"_a, bias, stride, padding, dilation, "groups"_a = 1, precision);
  def(
      module, "conv1d",
      [](const Tensor& x, const Tensor& weight, OptionalTensor addend, int64_t step, int64_t margin,
         int64_t spacing, int64_t groups, std::optional<Precision> mode) {
        return conv1d(x, weight, addend, {step, margin, spacing, groups, mode});
      },
      "Correlates x [batch, channels, length] with weight [filters, channels / groups, taps].",
      "x"_a, "weight"_a, bias, stride, padding, dilation, "groups"_a = 1, precision);
  def(
      module, "im2col",
      [](const Tensor& x, Size2d size, Size2d step, Size2d margin, Size2d spacing) {
        return im2col(x, size, {step, margin, spacing});
      },
      "The windows of x, as the columns of [channels * rows * columns, batch * height * width].",
      "x"_a, "kernel_size"_a, stride, padding, dilation);
  def(
      module, "max_pool2d",
      [](const Tensor& x, Size2d size, std::optional<Size2d> step, Size2d margin, Size2d spacing,
         bool ceil_mode) {
        return max_pool2d(x, size, {step, margin, spacing, ceil_mode});
      },
      "The greatest element of each window. The stride is the window's size by default.", "x"_a,
      "kernel_size"_a, "stride"_a = nb::none(), padding, dilation, "ceil_mode"_a = false);
  def(
      module, "avg_pool2d",
      [](const Tensor& x, Size2d size, std::optional<Size2d> step, Size2d margin, bool ceil_mode,
         bool counts_padding) {
        return avg_pool2d(x, size, {step, margin, ceil_mode, counts_padding});
      },
      "The mean of each window. The stride is the window's size by default.", "x"_a,
      "kernel_size"_a, "stride"_a = nb::none(), padding, "ceil_mode"_a = false,
      "count_include_pad"_a = true);
  def(module, "global_avg_pool2d", &global_avg_pool2d,
      "The mean of each channel of each image: [batch, channels].", "x"_a);
  def(
      module, "batch_norm",
      [](const Tensor& x, OptionalTensor centre, OptionalTensor variance, OptionalTensor weight,
         OptionalTensor shift, bool training, float momentum, float eps) {
        return batch_norm(x, centre, variance, weight, shift, {training, momentum, eps});
      },
      "Normalises each channel of x [batch, channels, ...] by the running statistics or, in\n"
      "training, by the batch's own, which then update the running ones in place.",
      "x"_a, "running_mean"_a.none(), "running_var"_a.none(), "weight"_a = nb::none(), bias,
      "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5);
}

template <class Layer, class Size>
void bind_convolution_layer(nb::module_& nn, const char* name, const char* doc) {
  auto bound = layer(
      nn, name, doc,
      [](int64_t in, int64_t out, Size size, Size stride, Size padding, Size dilation,
         int64_t groups, bool bias, DType dtype, Device device) {
        return Layer({in, out, size, stride, padding, dilation, groups, bias}, {dtype, device});
      },
      "in_channels"_a, "out_channels"_a, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1, "bias"_a = true);
  def_forward(bound);
  def_bias(bound);
  def_fixed(bound, "in_channels", &Layer::Options::in);
  def_fixed(bound, "out_channels", &Layer::Options::out);
  def_fixed(bound, "kernel_size", &Layer::Options::size);
  def_fixed(bound, "groups", &Layer::Options::groups);
  def_option(bound, "stride", &Layer::Options::stride);
  def_option(bound, "padding", &Layer::Options::padding);
  def_option(bound, "dilation", &Layer::Options::dilation);
}

}  // namespace

void bind_convolution(nb::module_& module, nb::module_& nn) {
  bind_functions(module);
  bind_convolution_layer<nn::Conv2d, Size2d>(
      nn, "Conv2d", "Parameters: weight [out, in / groups, rows, columns] and bias [out].");
  bind_convolution_layer<nn::Conv1d, int64_t>(
      nn, "Conv1d", "Parameters: weight [out, in / groups, taps] and bias [out].");
  auto norm = layer(
      nn, "BatchNorm2d",
      "Normalises each channel of an image. Parameters: weight and bias. Its running statistics\n"
      "are in state_dict, and are always float32.",
      [](int64_t channels, float eps, float momentum, DType dtype, Device device) {
        return nn::BatchNorm2d({channels, eps, momentum}, {dtype, device});
      },
      "num_features"_a, "eps"_a = 1e-5, "momentum"_a = 0.1);
  def_forward(norm);
  def_fixed(norm, "num_features", &nn::BatchNorm2d::Options::channels);
  def_option(norm, "eps", &nn::BatchNorm2d::Options::eps);
  def_option(norm, "momentum", &nn::BatchNorm2d::Options::momentum);
}

}  // namespace tenslet::python
