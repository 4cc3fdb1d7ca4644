#include <algorithm>
#include <cmath>

#include <tenslet/models/resnet.hpp>

#include "fail.hpp"
#include "resnet/limits.hpp"

namespace tenslet::models {
namespace {

const ResNetConfig& checked(const ResNetConfig& config) {
  if (config.widths.empty() || config.widths.size() != config.depths.size()) {
    fail<ArgumentError>("ResNet: expected a width and a depth for each stage, but got {} and {}",
                        config.widths.size(), config.depths.size());
  }
  const std::int64_t least_width = config.bottleneck ? bottleneck_reduction : 1;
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

/// The convolutions of one layer, beside its shortcut.
std::vector<nn::Conv2d::Options> branch_of(const ResNetConfig& config, std::int64_t in,
                                           std::int64_t out, std::int64_t stride) {
  if (!config.bottleneck) {
    return {{.in = in, .out = out, .size = 3, .stride = stride},
            {.in = out, .out = out, .size = 3}};
  }
  const std::int64_t inner = out / bottleneck_reduction;
  const bool is_early = config.downsample_in_bottleneck;
  return {{.in = in, .out = inner, .size = 1, .stride = is_early ? stride : 1},
          {.in = inner, .out = inner, .size = 3, .stride = is_early ? 1 : stride},
          {.in = inner, .out = out, .size = 1}};
}

}  // namespace

ResNet::ResNet(const ResNetConfig& config, const nn::Init& init)
    : config_(checked(config)),
      stem_(add_unit("resnet.embedder.embedder",
                     {.in = config.channels, .out = config.stem_width, .size = 7, .stride = 2},
                     init)),
      layers_(add_layers(init)),
      head_(add_module(
          "classifier.1",
          nn::Linear({.in = config.widths.back(), .out = std::ssize(config.labels)}, init))) {}

ResNet::Unit ResNet::add_unit(const std::string& name, nn::Conv2d::Options options,
                              const nn::Init& init) {
  const std::int64_t size = options.size.height;
  options.padding = size / 2;
  options.bias = false;
  const nn::Conv2d convolution(options,
                               {.dtype = init.dtype, .device = init.device, .fill = false});
  if (init.fill) {
    // He's initial values, which keep the gradient's variance from layer to layer.
    const NoGradScope no_grad;
    const double deviation = std::sqrt(2 / static_cast<double>(options.out * size * size));
    const Tensor by_tap = convolution.weight().permute({0, 2, 3, 1});
    by_tap.copy_(randn(by_tap.shape(), float32, init.device) * deviation);
  }
  return {add_module(name + ".convolution", convolution),
          add_module(name + ".normalization", nn::BatchNorm2d({.channels = options.out}, init))};
}

std::vector<ResNet::Layer> ResNet::add_layers(const nn::Init& init) {
  std::vector<Layer> layers;
  std::int64_t in = config_.stem_width;
  for (std::size_t stage = 0; stage < config_.widths.size(); ++stage) {
    const std::int64_t out = config_.widths[stage];
    const bool downsamples = stage > 0 || config_.downsample_in_first_stage;
    for (std::int64_t number = 0; number < config_.depths[stage]; ++number) {
      const std::string name = fmt::format("resnet.encoder.stages.{}.layers.{}", stage, number);
      const std::int64_t stride = downsamples && number == 0 ? 2 : 1;
      Layer& layer = layers.emplace_back();
      if (in != out || stride != 1) {
        layer.shortcut =
            add_unit(name + ".shortcut", {.in = in, .out = out, .size = 1, .stride = stride}, init);
      }
      for (const nn::Conv2d::Options& options : branch_of(config_, in, out, stride)) {
        layer.units.push_back(
            add_unit(fmt::format("{}.layer.{}", name, layer.units.size()), options, init));
      }
      in = out;
    }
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
