// Between its layers, a picture is [batch, height, width, channels].
#include <algorithm>
#include <numeric>

#include <tenslet/convolution_layers.hpp>
#include <tenslet/models/convnext.hpp>
#include <tenslet/models/layer_scale.hpp>
#include <tenslet/models/resnet.hpp>

#include "families/image_family.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t max_width = 1 << 16;
/// Of every norm but the last.
constexpr float inner_eps = 1e-6F;

void list_fields(ConfigFields& fields, ConvNextConfig& config) {
  list_image_head(fields, "convnext", "ConvNext", config.labels, config.multi_label);
  fields.size("num_channels", config.channels, max_width);
  fields.size("patch_size", config.patch_size, max_width);
  fields.sizes("hidden_sizes", config.widths, 1, max_width);
  fields.sizes("depths", config.depths, 1, max_layers);
  std::int64_t stages = std::ssize(config.widths);
  fields.size("num_stages", stages);
  if (stages != std::ssize(config.widths)) fields["num_stages"].reject("the number of depths");
  if (stages != std::ssize(config.depths)) fields["depths"].reject("as long as hidden_sizes");
  if (std::reduce(config.depths.begin(), config.depths.end()) > max_layers) {
    fields["depths"].reject(fmt::format("at most {} layers in all", max_layers));
  }
  fields.gelu("hidden_act", config.gelu);
  fields.fraction("layer_norm_eps", config.eps);
  fields.fraction("layer_scale_init_value", config.layer_scale);
  fields.fraction("drop_path_rate", config.drop_path);
}

NameTable names(const ConvNextConfig& config) {
  const std::string body = config.labels.empty() ? "" : "convnext.";
  const std::string stage = body + "encoder.stages.#.";
  return {.rules = {{"patches.", {body + "embeddings.patch_embeddings."}},
                    {"patch_norm.", {body + "embeddings.layernorm."}},
                    {"stages.#.downsampling.norm.", {stage + "downsampling_layer.0."}},
                    {"stages.#.downsampling.convolution.", {stage + "downsampling_layer.1."}},
                    {"stages.#.layers.#.scale.weight", {stage + "layers.#.layer_scale_parameter"}},
                    {"stages.#.", {stage}},
                    {"norm.", {body + "layernorm."}}},
          .base_prefix = "convnext."};
}

Tensor convolve(const nn::Child<>& convolution, const Tensor& x) {
  return convolution(x.permute({0, 3, 1, 2})).permute({0, 2, 3, 1});
}

class Downsampling : public nn::Module {
 public:
  Downsampling(std::int64_t in, std::int64_t out, const nn::Init& init)
      : norm_(add_child("norm", nn::LayerNorm({in, inner_eps}, init))),
        convolution_(add_child("convolution",
                               nn::Conv2d({.in = in, .out = out, .size = 2, .stride = 2}, init))) {}

  Tensor operator()(const Tensor& x) const { return convolve(convolution_, norm_(x)); }

 private:
  nn::Child<> norm_;
  nn::Child<> convolution_;
};

class Layer : public nn::Module {
 public:
  Layer(const LayerScale::Options& scale, Approximate approximate, const nn::Init& init)
      : approximate_(approximate) {
    const std::int64_t width = scale.width;
    const nn::Conv2d::Options depthwise{
        .in = width, .out = width, .size = 7, .padding = 3, .groups = width};
    depthwise_ = add_child("dwconv", nn::Conv2d(depthwise, init));
    norm_ = add_child("layernorm", nn::LayerNorm({width, inner_eps}, init));
    up_ = add_child("pwconv1", nn::Linear({.in = width, .out = 4 * width}, init));
    down_ = add_child("pwconv2", nn::Linear({.in = 4 * width, .out = width}, init));
    scale_ = add_child("scale", LayerScale(scale, init));
  }

  Tensor operator()(const Tensor& x) const {
    return x + scale_(down_(gelu(up_(norm_(convolve(depthwise_, x))), approximate_)));
  }

 private:
  Approximate approximate_;
  nn::Child<> depthwise_;
  nn::Child<> norm_;
  nn::Child<> up_;
  nn::Child<> down_;
  nn::Child<> scale_;
};

Chain stages_of(const ConvNextConfig& config, const nn::Init& init) {
  const std::int64_t total = std::reduce(config.depths.begin(), config.depths.end());
  const double drop_step = total > 1 ? config.drop_path / static_cast<double>(total - 1) : 0;
  LayerScale::Options scale;
  if (config.layer_scale > 0) scale.initial = config.layer_scale;
  Chain stages;
  std::int64_t depth = 0;
  for (std::size_t at = 0; at < config.widths.size(); ++at) {
    Chain stage = stages.add_module(std::to_string(at), Chain());
    if (at > 0) {
      stage.add_module("downsampling", Downsampling(scale.width, config.widths[at], init));
    }
    scale.width = config.widths[at];
    Chain layers = stage.add_module("layers", Chain());
    for (std::int64_t number = 0; number < config.depths[at]; ++number) {
      scale.drop_path = std::min(drop_step * static_cast<double>(depth++), config.drop_path);
      layers.add_module(std::to_string(number), Layer(scale, config.gelu, init));
    }
  }
  return stages;
}

nn::Linear head_of(const ConvNextConfig& config, const nn::Init& init) {
  return nn::Linear({.in = config.widths.back(), .out = std::ssize(config.labels)}, init);
}

}  // namespace

ConvNextConfig ConvNextConfig::read(const Checkpoint& checkpoint) {
  return read_config(checkpoint, list_fields);
}

ConvNext::ConvNext(const ConvNextConfig& config, const nn::Init& init) : config_(config) {
  if (config.widths.empty() || config.widths.size() != config.depths.size() ||
      std::ranges::min(config.depths) < 1) {
    fail<ArgumentError>("ConvNext: expected a width and a positive depth for each stage");
  }
  const std::int64_t first = config.widths.front();
  const std::int64_t last = config.widths.back();
  const nn::Conv2d::Options patches{
      .in = config.channels, .out = first, .size = config.patch_size, .stride = config.patch_size};
  add_module("patches", nn::Conv2d(patches, init));
  add_module("patch_norm", nn::LayerNorm({first, inner_eps}, init));
  add_module("stages", stages_of(config, init));
  add_module("norm", nn::LayerNorm({last, config.eps}, init));
  if (!config.labels.empty()) add_module("classifier", head_of(config, init));
  set_format(settings_of(config, list_fields), names(config));
}

ConvNext ConvNext::load(const Checkpoint& checkpoint, DType dtype, Device device,
                        const std::vector<std::string>& labels) {
  ConvNextConfig config = ConvNextConfig::read(checkpoint);
  if (labels.empty()) return load_network<ConvNext>(checkpoint, config, dtype, device);
  config.labels = labels;
  auto model = skeleton<ConvNext>(checkpoint, config, dtype);
  model.load_with_fresh_head(checkpoint, {.dtype = dtype, .device = device}, [&](const auto& init) {
    model.add_module("classifier", head_of(config, init));
  });
  return model;
}

Tensor ConvNext::operator()(const Tensor& pixels) const {
  check_pixels("ConvNext", pixels, config_.channels);
  const Tensor x = stages_(patch_norm_(patches_(pixels.to(dtype())).permute({0, 2, 3, 1})));
  Tensor summary = norm_(global_avg_pool2d(x.permute({0, 3, 1, 2})));
  return head_ ? head_(summary) : summary;
}

}  // namespace tenslet::models
