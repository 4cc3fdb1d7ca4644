#include <cmath>

#include <tenslet/convolution_layers.hpp>

#include "base/shape.hpp"
#include "nn/initial.hpp"
#include "ops/batch_norm.hpp"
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

template <class Options>
const Options& checked(std::string_view module, const Options& options) {
  ops::checked_window(module, {options.size, options.stride, options.padding, options.dilation});
  return options;
}

template <class Options>
void change(std::string_view module, const Watched<Options>& watched, const Options& options) {
  const Options now = watched.get();
  require_same(module, "in", now.in, options.in);
  require_same(module, "out", now.out, options.out);
  require_same(module, "size", now.size, options.size);
  require_same(module, "groups", now.groups, options.groups);
  require_same(module, "bias", now.bias, options.bias);
  watched.set(checked(module, options));
}

const BatchNorm2d::Options& checked(const BatchNorm2d::Options& options) {
  require_positive("BatchNorm2d", "channels", options.channels);
  require_eps("BatchNorm2d", options.eps);
  require(options.momentum >= 0 && options.momentum <= 1,
          "BatchNorm2d: momentum must be in [0, 1], but is {}", options.momentum);
  return options;
}

}  // namespace

Conv2d::Conv2d(const Options& options, const Init& init) : options_(checked("Conv2d", options)) {
  add_parameter("weight", initial_filters("Conv2d", options.in, options.out, options.groups,
                                          {options.size.height, options.size.width}, init));
  if (options.bias) add_parameter("bias", initial_bias(weight(), init));
}

void Conv2d::set_options(const Options& options) const { change("Conv2d", options_, options); }

Tensor Conv2d::operator()(const Tensor& x) const {
  const Options now = options();
  return conv2d(x, weight(), bias(), {now.stride, now.padding, now.dilation, now.groups});
}

Conv1d::Conv1d(const Options& options, const Init& init) : options_(checked("Conv1d", options)) {
  add_parameter("weight", initial_filters("Conv1d", options.in, options.out, options.groups,
                                          {options.size}, init));
  if (options.bias) add_parameter("bias", initial_bias(weight(), init));
}

void Conv1d::set_options(const Options& options) const { change("Conv1d", options_, options); }

Tensor Conv1d::operator()(const Tensor& x) const {
  const Options now = options();
  return conv1d(x, weight(), bias(), {now.stride, now.padding, now.dilation, now.groups});
}

BatchNorm2d::BatchNorm2d(const Options& options, const Init& init) : options_(checked(options)) {
  const Shape shape{options.channels};
  add_parameter("weight", initial_constant(shape, 1, init));
  add_parameter("bias", initial_constant(shape, 0, init));
  const Init wide{.device = init.device, .fill = init.fill, .allocate = init.allocate};
  add_buffer("running_mean", initial_constant(shape, 0, wide));
  add_buffer("running_var", initial_constant(shape, 1, wide));
  add_buffer("num_batches_tracked",
             needs_filling(init) ? zeros({}, int32, init.device) : empty({}, int32, init.device));
}

void BatchNorm2d::set_options(const Options& options) const {
  require_same("BatchNorm2d", "channels", options_.get().channels, options.channels);
  options_.set(checked(options));
}

Tensor BatchNorm2d::operator()(const Tensor& x) const {
  ops::require_image("BatchNorm2d", x);
  const Options now = options();
  return ops::counted_batch_norm(
      x, running_mean_.get(), running_var_.get(), weight_.get(), bias_.get(),
      {.training = is_training(), .momentum = now.momentum, .eps = now.eps}, batches_.get());
}

}  // namespace tenslet::nn
