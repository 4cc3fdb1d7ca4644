// The norms, and the layers of those over channels, with PyTorch's arguments in PyTorch's order.
#include "layers.hpp"

namespace tenslet::python {
namespace {

using std::int64_t;
using OptionalTensor = const std::optional<Tensor>&;

void bind_last_axes(nb::module_& module) {
  const auto weight = "weight"_a = nb::none();
  const auto bias = "bias"_a = nb::none();
  def(
      module, "layer_norm",
      [](const Tensor& x, OptionalTensor scale, OptionalTensor shift, float eps) {
        return layer_norm(x, scale, shift, eps);
      },
      "Gives the last axis mean 0 and variance 1, then scales.", "x"_a, weight, bias,
      "eps"_a = 1e-5);
  def(
      module, "layer_norm",
      [](const Tensor& x, const Shape& shape, OptionalTensor scale, OptionalTensor shift,
         float eps) { return layer_norm(x, shape, scale, shift, eps); },
      "The same over the last axes, which have `normalized_shape`.", "x"_a, "normalized_shape"_a,
      weight, bias, "eps"_a = 1e-5);
  def(
      module, "rms_norm",
      [](const Tensor& x, OptionalTensor scale, float eps) { return rms_norm(x, scale, eps); },
      "Divides the last axis by its root mean square, then scales.", "x"_a, weight, "eps"_a = 1e-6);
  def(
      module, "rms_norm",
      [](const Tensor& x, const Shape& shape, OptionalTensor scale, std::optional<float> eps) {
        return rms_norm(x, shape, scale, eps);
      },
      "The same over the last axes, which have `normalized_shape`. `eps` is then by default the\n"
      "machine epsilon of float32.",
      "x"_a, "normalized_shape"_a, weight, "eps"_a = nb::none());
}

void bind_channels(nb::module_& module) {
  const auto weight = "weight"_a = nb::none();
  const auto bias = "bias"_a = nb::none();
  def(
      module, "batch_norm",
      [](const Tensor& x, OptionalTensor centre, OptionalTensor variance, OptionalTensor scale,
         OptionalTensor shift, bool training, float momentum, float eps) {
        return batch_norm(x, centre, variance, scale, shift, {training, momentum, eps});
      },
      "Normalises each channel of x [batch, channels, ...] by the running statistics or, in\n"
      "training, by the batch's own, which then update the running ones in place.",
      "x"_a, "running_mean"_a.none(), "running_var"_a.none(), weight, bias, "training"_a = false,
      "momentum"_a = 0.1, "eps"_a = 1e-5);
  def(
      module, "instance_norm",
      [](const Tensor& x, OptionalTensor centre, OptionalTensor variance, OptionalTensor scale,
         OptionalTensor shift, bool use_input_stats, float momentum, float eps) {
        return instance_norm(x, centre, variance, scale, shift, {use_input_stats, momentum, eps});
      },
      "Normalises each channel of each item of x [batch, channels, ...].", "x"_a,
      "running_mean"_a = nb::none(), "running_var"_a = nb::none(), weight, bias,
      "use_input_stats"_a = true, "momentum"_a = 0.1, "eps"_a = 1e-5);
  def(module, "group_norm", &group_norm,
      "Normalises each group of channels of each item of x [batch, channels, ...].", "x"_a,
      "num_groups"_a, weight, bias, "eps"_a = 1e-5);
}

template <class Layer>
void def_affine(nb::class_<Layer, nn::Module>& bound) {
  def_forward(bound);
  def_tensor(bound, "weight");
  def_bias(bound);
  def_fixed(bound, "affine", &Layer::Options::affine);
  def_option(bound, "eps", &Layer::Options::eps);
}

template <class Layer>
void bind_channel_norm(nb::module_& nn, const char* name) {
  using Options = typename Layer::Options;
  auto bound = layer(
      nn, name,
      "Normalises each channel. Parameters, if affine: weight and bias. Running statistics are\n"
      "in state_dict, and are always float32.",
      [](int64_t channels, float eps, std::optional<float> momentum, bool affine, bool tracks,
         DTypeOr<float32> dtype, Device device) {
        return Layer({channels, eps, momentum, affine, tracks}, {dtype, device});
      },
      "num_features"_a, "eps"_a = 1e-5, "momentum"_a.none() = 0.1, "affine"_a = Options().affine,
      "track_running_stats"_a = Options().track_running_stats);
  def_affine(bound);
  def_fixed(bound, "num_features", &Options::channels);
  def_fixed(bound, "track_running_stats", &Options::track_running_stats);
  def_option(bound, "momentum", &Options::momentum);
}

}  // namespace

void bind_normalization(nb::module_& module, nb::module_& nn) {
  bind_last_axes(module);
  bind_channels(module);
  bind_channel_norm<nn::BatchNorm1d>(nn, "BatchNorm1d");
  bind_channel_norm<nn::BatchNorm2d>(nn, "BatchNorm2d");
  bind_channel_norm<nn::BatchNorm3d>(nn, "BatchNorm3d");
  bind_channel_norm<nn::InstanceNorm1d>(nn, "InstanceNorm1d");
  bind_channel_norm<nn::InstanceNorm2d>(nn, "InstanceNorm2d");
  bind_channel_norm<nn::InstanceNorm3d>(nn, "InstanceNorm3d");
  auto group = layer(
      nn, "GroupNorm", "Normalises groups of channels. Parameters, if affine: weight and bias.",
      [](int64_t groups, int64_t channels, float eps, bool affine, DTypeOr<float32> dtype,
         Device device) {
        return nn::GroupNorm({groups, channels, eps, affine}, {dtype, device});
      },
      "num_groups"_a, "num_channels"_a, "eps"_a = 1e-5, "affine"_a = true);
  def_affine(group);
  def_fixed(group, "num_channels", &nn::GroupNorm::Options::channels);
  def_option(group, "num_groups", &nn::GroupNorm::Options::groups);
}

}  // namespace tenslet::python
