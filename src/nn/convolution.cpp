#include <cmath>

#include <tenslet/convolution_layers.hpp>

#include "base/shape.hpp"
#include "nn/initial.hpp"
#include "ops/windows.hpp"

namespace tenslet::nn {
namespace {

/// [out, in / groups, taps...], with the channels innermost in memory.
Tensor initial_filters(std::string_view module, std::int64_t in, std::int64_t out,
                       std::int64_t groups, Shape taps, const Init& init) {
  require_positive(module, "in", in);
  require_positive(module, "out", out);
  require_positive(module, "groups", groups);
  require(in % groups == 0 && out % groups == 0,
          "{}: groups must divide in and out, but {} does not divide both {} and {}", module,
          groups, in, out);
  taps.push_back(in / groups);
  const double bound = 1 / std::sqrt(static_cast<double>(element_count(taps)));
  taps.insert(0, out);
  const Dims order = taps.size() == 3 ? Dims{0, 2, 1} : Dims{0, 3, 1, 2};
  return initial_uniform(taps, bound, init).permute(order).detach();
}

Tensor initial_bias(const Tensor& weight, const Init& init) {
  const std::int64_t filter_size = weight.numel() / weight.size(0);
  return initial_uniform({weight.size(0)}, 1 / std::sqrt(static_cast<double>(filter_size)), init);
}

}  // namespace

Conv2d::Conv2d(const Options& options, const Init& init)
    : options_{options.stride, options.padding, options.dilation, options.groups} {
  ops::checked_window("Conv2d", {options.size, options.stride, options.padding, options.dilation});
  weight_ =
      add_parameter("weight", initial_filters("Conv2d", options.in, options.out, options.groups,
                                              {options.size.height, options.size.width}, init));
  if (options.bias) bias_ = add_parameter("bias", initial_bias(weight_, init));
}

Tensor Conv2d::operator()(const Tensor& x) const { return conv2d(x, weight_, bias_, options_); }

Conv1d::Conv1d(const Options& options, const Init& init)
    : options_{options.stride, options.padding, options.dilation, options.groups} {
  ops::checked_window("Conv1d", {options.size, options.stride, options.padding, options.dilation});
  weight_ = add_parameter("weight", initial_filters("Conv1d", options.in, options.out,
                                                    options.groups, {options.size}, init));
  if (options.bias) bias_ = add_parameter("bias", initial_bias(weight_, init));
}

Tensor Conv1d::operator()(const Tensor& x) const { return conv1d(x, weight_, bias_, options_); }

BatchNorm2d::BatchNorm2d(const Options& options, const Init& init) : options_(options) {
  require_positive("BatchNorm2d", "channels", options.channels);
  require(std::isfinite(options.eps) && options.eps >= 0,
          "BatchNorm2d: eps must be finite and not negative, but is {}", options.eps);
  require(options.momentum >= 0 && options.momentum <= 1,
          "BatchNorm2d: momentum must be in [0, 1], but is {}", options.momentum);
  const Shape shape{options.channels};
  weight_ = add_parameter("weight", initial_constant(shape, 1, init));
  bias_ = add_parameter("bias", initial_constant(shape, 0, init));
  const Init wide{.device = init.device, .fill = init.fill};
  running_mean_ = add_buffer("running_mean", initial_constant(shape, 0, wide));
  running_var_ = add_buffer("running_var", initial_constant(shape, 1, wide));
  batches_ = add_buffer("num_batches_tracked",
                        init.fill ? zeros({}, int32, init.device) : empty({}, int32, init.device));
}

Tensor BatchNorm2d::operator()(const Tensor& x) const {
  ops::require_image("BatchNorm2d", x);
  const bool training = is_training();
  Tensor result =
      batch_norm(x, running_mean_, running_var_, weight_, bias_,
                 {.training = training, .momentum = options_.momentum, .eps = options_.eps});
  if (training) batches_ += 1;
  return result;
}

}  // namespace tenslet::nn
