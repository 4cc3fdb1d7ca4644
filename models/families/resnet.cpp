#include <algorithm>
#include <cmath>
#include <numeric>

#include <tenslet/models/resnet.hpp>

#include "fail.hpp"
#include "families/image_family.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t max_width = 1 << 16;
/// How many times narrower a bottleneck is inside, and so the least width that it can have.
constexpr std::int64_t bottleneck_reduction = 4;

void list_fields(ConfigFields& fields, ResNetConfig& config) {
  fields.model_type("resnet", "ResNetForImageClassification");
  fields["hidden_act"].allow_only({"relu"});
  fields.choice("layer_type", config.bottleneck, "bottleneck", "basic");
  fields.flag("downsample_in_first_stage", config.downsample_in_first_stage);
  fields.flag("downsample_in_bottleneck", config.downsample_in_bottleneck);
  fields.size("num_channels", config.channels, max_width);
  fields.size("embedding_size", config.stem_width, max_width);
  fields.sizes("hidden_sizes", config.widths, config.bottleneck ? bottleneck_reduction : 1,
               max_width);
  fields.sizes("depths", config.depths, 1, max_layers);
  if (config.depths.size() != config.widths.size()) {
    fields["depths"].reject("as long as hidden_sizes");
  }
  if (std::reduce(config.depths.begin(), config.depths.end()) > max_layers) {
    fields["depths"].reject(fmt::format("at most {} layers in all", max_layers));
  }
  fields.labels(config.labels, config.multi_label);
}

/// The layers check the other sizes.
const ResNetConfig& checked(const ResNetConfig& config) {
  if (config.widths.empty() || config.widths.size() != config.depths.size()) {
    fail<ArgumentError>("ResNet: expected a width and a depth for each stage, but got {} and {}",
                        config.widths.size(), config.depths.size());
  }
  if (std::ranges::min(config.depths) < 1 || config.labels.empty()) {
    fail<ArgumentError>("ResNet: each depth, and the number of labels, must be positive");
  }
  return config;
}

template <class Layer>
Chain chain_of(const std::string& name, const Layer& layer) {
  Chain chain;
  chain.add_module(name, layer);
  return chain;
}

/// A convolution and its batch norm. He's initial values keep the gradient's variance from layer to
/// layer.
Chain unit(std::int64_t in, std::int64_t out, std::int64_t size, std::int64_t stride,
           const nn::Init& init) {
  const nn::Conv2d convolution(
      {.in = in, .out = out, .size = size, .stride = stride, .padding = size / 2, .bias = false},
      {init.dtype, init.device, false, init.allocate});
  if (init.fill && init.allocate) {
    const NoGradScope no_grad;
    const Tensor by_tap = convolution.weight().permute({0, 2, 3, 1});
    by_tap.copy_(randn(by_tap.shape(), float32, init.device) *
                 std::sqrt(2 / static_cast<double>(out * size * size)));
  }
  Chain chain = chain_of("convolution", convolution);
  chain.add_module("normalization", nn::BatchNorm2d({.channels = out}, init));
  return chain;
}

ResidualLayer residual_layer(const ResNetConfig& config, std::int64_t in, std::int64_t out,
                             std::int64_t stride, const nn::Init& init) {
  ResidualLayer layer;
  if (in != out || stride != 1) layer.add_module("shortcut", unit(in, out, 1, stride, init));
  nn::ModuleList branch = layer.add_module("layer", nn::ModuleList());
  if (config.bottleneck) {
    const std::int64_t inner = out / bottleneck_reduction;
    const bool is_early = config.downsample_in_bottleneck;
    branch.append(unit(in, inner, 1, is_early ? stride : 1, init));
    branch.append(unit(inner, inner, 3, is_early ? 1 : stride, init));
    branch.append(unit(inner, out, 1, 1, init));
  } else {
    branch.append(unit(in, out, 3, stride, init));
    branch.append(unit(out, out, 3, 1, init));
  }
  return layer;
}

Chain stages_of(const ResNetConfig& config, const nn::Init& init) {
  Chain stages;
  std::int64_t in = config.stem_width;
  for (std::size_t stage = 0; stage < config.widths.size(); ++stage) {
    const bool downsamples = stage > 0 || config.downsample_in_first_stage;
    Chain layers;
    for (std::int64_t number = 0; number < config.depths[stage]; ++number) {
      const std::int64_t stride = downsamples && number == 0 ? 2 : 1;
      layers.add_module(std::to_string(number),
                        residual_layer(config, in, config.widths[stage], stride, init));
      in = config.widths[stage];
    }
    stages.add_module(std::to_string(stage), chain_of("layers", layers));
  }
  return stages;
}

Chain backbone_of(const ResNetConfig& config, const nn::Init& init) {
  Stem stem;
  stem.add_module("embedder", unit(config.channels, config.stem_width, 7, 2, init));
  Chain backbone = chain_of("embedder", stem);
  backbone.add_module("encoder", chain_of("stages", stages_of(config, init)));
  return backbone;
}

Chain head_of(const ResNetConfig& config, const nn::Init& init) {
  return chain_of("1",
                  nn::Linear({.in = config.widths.back(), .out = std::ssize(config.labels)}, init));
}

}  // namespace

Tensor Chain::operator()(const Tensor& x) const {
  Tensor result = x;
  nn::Module handle = *this;
  for (const std::string& name : member_names()) result = handle.child(name)(result);
  return result;
}

Tensor Stem::operator()(const Tensor& x) const {
  return max_pool2d(relu(unit_(x)), 3, {.stride = 2, .padding = 1});
}

Tensor ResidualLayer::operator()(const Tensor& x) const {
  const std::vector<nn::Child<>> units = branch_->items();
  Tensor branch = units.empty() ? x : units.front()(x);
  // Here, between the convolutions, the shortcut is ready for the last one's epilogue. Going
  // backwards, its gradient is ready for the first one's.
  const Tensor residual = shortcut_ ? shortcut_(x) : x;
  for (std::size_t at = 1; at < units.size(); ++at) branch = units[at](relu(branch));
  return relu(branch + residual);
}

ResNetConfig ResNetConfig::read(const Checkpoint& checkpoint) {
  return read_config(checkpoint, list_fields);
}

ResNet::ResNet(const ResNetConfig& config, const nn::Init& init)
    : config_(checked(config)),
      backbone_(add_child("resnet", backbone_of(config, init))),
      head_(add_child("classifier", head_of(config, init))) {
  set_format(settings_of(config, list_fields), {.base_prefix = "resnet."});
}

ResNet ResNet::load(const Checkpoint& checkpoint, DType dtype, Device device,
                    const std::vector<std::string>& labels) {
  ResNetConfig config = ResNetConfig::read(checkpoint);
  if (labels.empty()) return load_network<ResNet>(checkpoint, config, dtype, device);
  config.labels = labels;
  auto model = skeleton<ResNet>(checkpoint, config, dtype);
  model.load_with_fresh_head(checkpoint, {.dtype = dtype, .device = device}, [&](const auto& init) {
    model.add_module("classifier", head_of(config, init));
  });
  return model;
}

Tensor ResNet::features(const Tensor& pixels) const {
  check_pixels("ResNet", pixels, config_.channels);
  return global_avg_pool2d(backbone_(pixels.to(dtype())));
}

}  // namespace tenslet::models
