#include <algorithm>
#include <cmath>

#include <tenslet/models/resnet.hpp>

#include "fail.hpp"
#include "families/architecture.hpp"

namespace tenslet::models {
namespace {

const ResNetConfig& checked(const ResNetConfig& config) {
  if (config.widths.empty() || config.widths.size() != config.depths.size()) {
    fail<ArgumentError>("ResNet: expected a width and a depth for each stage, but got {} and {}",
                        config.widths.size(), config.depths.size());
  }
  const std::int64_t least_width = config.bottleneck ? resnet::bottleneck_reduction : 1;
  if (std::ranges::min(config.widths) < least_width) {
    fail<ArgumentError>("ResNet: each width must be at least {}, but one is {}", least_width,
                        std::ranges::min(config.widths));
  }
  const std::int64_t least =
      std::min({config.channels, config.stem_width, std::ranges::min(config.depths),
                static_cast<std::int64_t>(config.labels.size())});
  if (least < 1) {
    fail<ArgumentError>(
        "ResNet: channels, stem_width, depths and the number of labels must be positive, but one "
        "is {}",
        least);
  }
  return config;
}

/// With He's initial values, which keep the gradient's variance from layer to layer.
nn::Conv2d initial_convolution(const nn::Conv2d::Options& options, const nn::Init& init) {
  nn::Conv2d convolution(options, {.dtype = init.dtype, .device = init.device, .fill = false});
  if (!init.fill) return convolution;
  const NoGradScope no_grad;
  const std::int64_t fan_out = options.out * options.size.height * options.size.width;
  const Tensor by_tap = convolution.weight().permute({0, 2, 3, 1});
  by_tap.copy_(randn(by_tap.shape(), float32, init.device) *
               std::sqrt(2 / static_cast<double>(fan_out)));
  return convolution;
}

}  // namespace

ResNet::ResNet(const ResNetConfig& config, const nn::Init& init)
    : config_(checked(config)),
      stem_(add_unit(resnet::stem_of(config), init)),
      layers_(add_layers(init)),
      head_(add_module(
          resnet::head_name,
          nn::Linear({.in = config.widths.back(), .out = std::ssize(config.labels)}, init))) {}

ResNet::Unit ResNet::add_unit(const resnet::UnitPlan& plan, const nn::Init& init) {
  return {add_module(plan.name + ".convolution", initial_convolution(plan.convolution, init)),
          add_module(plan.name + ".normalization",
                     nn::BatchNorm2d({.channels = plan.convolution.out}, init))};
}

std::vector<ResNet::Layer> ResNet::add_layers(const nn::Init& init) {
  std::vector<Layer> layers;
  for (const auto& [shortcut, units] : resnet::layers_of(config_)) {
    Layer& layer = layers.emplace_back();
    if (shortcut) layer.shortcut = add_unit(*shortcut, init);
    for (const resnet::UnitPlan& unit : units) layer.units.push_back(add_unit(unit, init));
  }
  return layers;
}

Tensor ResNet::Layer::operator()(const Tensor& x) const {
  Tensor branch = units.front()(x);
  // Here, between the convolutions, the shortcut is ready for the last one's epilogue. Going
  // backwards, its gradient is ready for the first one's.
  const Tensor residual = shortcut ? (*shortcut)(x) : x;
  for (std::size_t at = 1; at < units.size(); ++at) branch = units[at](relu(branch));
  return relu(branch + residual);
}

Tensor ResNet::features(const Tensor& pixels) const {
  if (pixels.rank() != 4 || pixels.size(1) != config_.channels || !is_float(pixels.dtype())) {
    fail<ArgumentError>("ResNet: expected float pixels [batch, {}, height, width], but got {} {}",
                        config_.channels, to_string(pixels.dtype()), to_string(pixels.shape()));
  }
  Tensor x = relu(stem_(pixels.to(stem_.convolution.weight().dtype())));
  x = max_pool2d(x, 3, {.stride = 2, .padding = 1});
  for (const Layer& layer : layers_) x = layer(x);
  return global_avg_pool2d(x);
}

Tensor ResNet::operator()(const Tensor& pixels) const { return head_(features(pixels)); }

}  // namespace tenslet::models
