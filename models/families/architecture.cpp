#include "families/architecture.hpp"

#include <fmt/core.h>

namespace tenslet::models::resnet {
namespace {

nn::Conv2d::Options square(std::int64_t in, std::int64_t out, std::int64_t size,
                           std::int64_t stride = 1) {
  return {.in = in, .out = out, .size = size, .stride = stride, .padding = size / 2, .bias = false};
}

/// The convolutions of one layer, beside its shortcut.
std::vector<nn::Conv2d::Options> branch_of(const ResNetConfig& config, std::int64_t in,
                                           std::int64_t out, std::int64_t stride) {
  if (!config.bottleneck) return {square(in, out, 3, stride), square(out, out, 3)};
  const std::int64_t inner = out / bottleneck_reduction;
  const bool is_early = config.downsample_in_bottleneck;
  return {square(in, inner, 1, is_early ? stride : 1),
          square(inner, inner, 3, is_early ? 1 : stride), square(inner, out, 1)};
}

}  // namespace

UnitPlan stem_of(const ResNetConfig& config) {
  return {"resnet.embedder.embedder", square(config.channels, config.stem_width, 7, 2)};
}

std::vector<LayerPlan> layers_of(const ResNetConfig& config) {
  std::vector<LayerPlan> layers;
  std::int64_t in = config.stem_width;
  for (std::size_t stage = 0; stage < config.widths.size(); ++stage) {
    const std::int64_t out = config.widths[stage];
    const bool downsamples = stage > 0 || config.downsample_in_first_stage;
    for (std::int64_t number = 0; number < config.depths[stage]; ++number) {
      const std::string name = fmt::format("resnet.encoder.stages.{}.layers.{}", stage, number);
      const std::int64_t stride = downsamples && number == 0 ? 2 : 1;
      LayerPlan& layer = layers.emplace_back();
      if (in != out || stride != 1) {
        layer.shortcut = UnitPlan{name + ".shortcut", square(in, out, 1, stride)};
      }
      for (const nn::Conv2d::Options& convolution : branch_of(config, in, out, stride)) {
        layer.units.push_back({fmt::format("{}.layer.{}", name, layer.units.size()), convolution});
      }
      in = out;
    }
  }
  return layers;
}

NamedShapes backbone_shapes(const ResNetConfig& config) {
  NamedShapes shapes;
  const auto add = [&](const UnitPlan& unit) {
    const nn::Conv2d::Options& sizes = unit.convolution;
    shapes.emplace_back(unit.name + ".convolution.weight",
                        Shape{sizes.out, sizes.in, sizes.size.height, sizes.size.width});
    for (const char* vector : {"weight", "bias", "running_mean", "running_var"}) {
      shapes.emplace_back(unit.name + ".normalization." + vector, Shape{sizes.out});
    }
  };
  add(stem_of(config));
  for (const auto& [shortcut, units] : layers_of(config)) {
    if (shortcut) add(*shortcut);
    for (const UnitPlan& unit : units) add(unit);
  }
  return shapes;
}

}  // namespace tenslet::models::resnet
