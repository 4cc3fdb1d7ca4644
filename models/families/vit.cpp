// ViT, and DINOv2, which adds a layer scale and has other names.
#include <nlohmann/json.hpp>

#include <tenslet/convolution_layers.hpp>
#include <tenslet/models/layer_scale.hpp>
#include <tenslet/models/vit.hpp>
#include <tenslet/resampling.hpp>

#include "families/image_family.hpp"
#include "layers/parts.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t max_side = 1 << 15;
constexpr double max_factor = 1024;
constexpr double deviation = 0.02;

bool is_dinov2(const VitConfig& config) { return config.model_type == "dinov2"; }

void list_factor(ConfigFields& fields, const std::string& key, double& value) {
  if (!fields[key].is_null()) value = fields[key].number();
  if (value < 0 || value > max_factor) fields[key].reject("from 0 to 1024");
  fields.set(key, value);
}

void list_dinov2_fields(ConfigFields& fields, VitConfig& config) {
  list_factor(fields, "mlp_ratio", config.mlp_ratio);
  // transformers takes only an integer, where it reads one.
  const auto whole = static_cast<std::int64_t>(config.mlp_ratio);
  if (static_cast<double>(whole) == config.mlp_ratio) fields.set("mlp_ratio", whole);
  fields.flag("use_swiglu_ffn", config.swiglu);
  list_factor(fields, "layerscale_value", config.layer_scale);
  fields.fraction("drop_path_rate", config.drop_path);
  fields.flag("use_mask_token", config.mask_token);
}

void list_fields(ConfigFields& fields, VitConfig& config) {
  if (fields["model_type"].string_or("") == "dinov2") {
    config = {.model_type = "dinov2", .patch_size = 14, .eps = 1e-6F};
  }
  list_image_head(fields, config.model_type, is_dinov2(config) ? "Dinov2" : "ViT", config.labels,
                  config.multi_label);
  fields.refuse_if_set({"head_dim"});
  fields.size("num_channels", config.channels);
  fields.size("image_size", config.image_size, max_side);
  fields.size("patch_size", config.patch_size, config.image_size);
  fields.size("hidden_size", config.width);
  fields.size("num_hidden_layers", config.layers, max_layers);
  fields.heads("num_attention_heads", config.heads, config.width);
  fields.gelu("hidden_act", config.gelu);
  fields.fraction("layer_norm_eps", config.eps);
  fields.flag("qkv_bias", config.qkv_bias);
  fields.fraction("hidden_dropout_prob", config.hidden_dropout);
  fields.fraction("attention_probs_dropout_prob", config.attention_dropout);
  if (is_dinov2(config)) {
    list_dinov2_fields(fields, config);
  } else {
    fields.size("intermediate_size", config.hidden);
  }
}

NameTable names(const VitConfig& config) {
  const std::string prefix = config.model_type + ".";
  const std::string body = config.labels.empty() ? "" : prefix;
  const std::string layer = body + "encoder.layer.#.";
  const std::string self = layer + "attention.attention.";
  NameTable table{
      .rules = {{"cls_token", {body + "embeddings.cls_token"}},
                {"mask_token", {body + "embeddings.mask_token"}},
                {"position_embeddings", {body + "embeddings.position_embeddings"}},
                {"patches.", {body + "embeddings.patch_embeddings.projection."}},
                {"norm.", {body + "layernorm."}},
                {"blocks.#.self_attn.in_proj_", {self + "query.", self + "key.", self + "value."}},
                {"blocks.#.self_attn.out_proj.", {layer + "attention.output.dense."}}},
      .base_prefix = prefix};
  (config.labels.empty() ? table.kept : table.ignored).emplace_back("pooler.");
  const auto rename = [&](const std::string& own, const std::string& stored) {
    table.rules.push_back({"blocks.#." + own, {layer + stored}});
  };
  if (is_dinov2(config)) {
    rename("linear1.", config.swiglu ? "mlp.weights_in." : "mlp.fc1.");
    rename("linear2.", config.swiglu ? "mlp.weights_out." : "mlp.fc2.");
    rename("layer_scale#.weight", "layer_scale#.lambda1");
    rename("norm", "norm");
  } else {
    rename("linear1.", "intermediate.dense.");
    rename("linear2.", "output.dense.");
    rename("norm1.", "layernorm_before.");
    rename("norm2.", "layernorm_after.");
  }
  return table;
}

BlockOptions block_of(const VitConfig& config) {
  BlockOptions block{.width = config.width,
                     .heads = config.heads,
                     .hidden = config.hidden,
                     .eps = config.eps,
                     .activation = activation_of(config.gelu),
                     .qkv_bias = config.qkv_bias,
                     .attention_dropout = config.attention_dropout,
                     .residual_dropout = is_dinov2(config) ? 0 : config.hidden_dropout,
                     .names = encoder_layer_names()};
  if (!is_dinov2(config)) return block;
  block.hidden = static_cast<std::int64_t>(static_cast<double>(config.width) * config.mlp_ratio);
  if (config.swiglu) {
    block.hidden = (block.hidden * 2 / 3 + 7) / 8 * 8;
    block.activation = Activation::silu;
    block.gated = true;
  }
  // The layer scales then take the places of the norms that follow the sublayers.
  block.sandwich_norm = true;
  block.names.attention_result_norm = "layer_scale1";
  block.names.mlp_result_norm = "layer_scale2";
  return block;
}

nn::ModuleList blocks_of(const VitConfig& config, const nn::Init& init) {
  nn::ModuleList blocks = make_blocks(config.layers, block_of(config), init);
  if (!is_dinov2(config)) return blocks;
  for (const nn::Child<>& block : blocks.items()) {
    for (const char* name : {"layer_scale1", "layer_scale2"}) {
      block->replace_module(name,
                            LayerScale({config.width, config.layer_scale, config.drop_path}, init));
    }
  }
  return blocks;
}

}  // namespace

VitConfig VitConfig::read(const Checkpoint& checkpoint) {
  return read_config(checkpoint, list_fields);
}

Vit::Vit(const VitConfig& config, const nn::Init& init) : config_(config) {
  if (config.model_type != "vit" && !is_dinov2(config)) {
    fail<ArgumentError>("Vit: model_type must be vit or dinov2, but is {}", config.model_type);
  }
  if (config.patch_size < 1 || config.image_size < config.patch_size ||
      config.image_size > max_side) {
    fail<ArgumentError>("Vit: expected an image_size from the patch_size, {}, to {}, but got {}",
                        config.patch_size, max_side, config.image_size);
  }
  const std::int64_t width = config.width;
  const std::int64_t grid = config.image_size / config.patch_size;
  const nn::Conv2d::Options patches{
      .in = config.channels, .out = width, .size = config.patch_size, .stride = config.patch_size};
  add_module("patches", nn::Conv2d(patches, init));
  add_parameter("cls_token", initial_values({1, 1, width}, 0, deviation, init));
  add_parameter("position_embeddings",
                initial_values({1, 1 + grid * grid, width}, 0, deviation, init));
  if (is_dinov2(config) && config.mask_token) {
    add_parameter("mask_token", initial_values({1, width}, 0, 0, init));
  }
  add_module("blocks", blocks_of(config, init));
  add_module("norm", nn::LayerNorm({width, config.eps}, init));
  if (!config.labels.empty()) {
    add_module("classifier",
               normal_linear((is_dinov2(config) ? 2 : 1) * width, std::ssize(config.labels),
                             deviation, true, nn::Projection::Order::out_in, init));
  }
  set_format(settings_of(config, list_fields), names(config));
}

Vit Vit::load(const Checkpoint& checkpoint, DType dtype, Device device) {
  return load_network<Vit>(checkpoint, VitConfig::read(checkpoint), dtype, device);
}

Tensor Vit::positions_for(std::int64_t rows, std::int64_t columns) const {
  const std::int64_t grid = config_.image_size / config_.patch_size;
  if (rows == grid && columns == grid) return *positions_;
  const Tensor stored = positions_->slice(1, 1).reshape({1, grid, grid, -1}).permute({0, 3, 1, 2});
  const Tensor resized =
      interpolate(stored.to(float32), {.size = {rows, columns}, .mode = InterpolateMode::bicubic});
  const Tensor patches = resized.permute({0, 2, 3, 1}).reshape({1, rows * columns, -1});
  return concat({positions_->slice(1, 0, 1), patches.to(stored.dtype())}, 1);
}

Tensor Vit::hidden_states(const Tensor& pixels) const {
  check_pixels("Vit", pixels, config_.channels);
  const Tensor grid = patches_(pixels.to(class_token_->dtype())).permute({0, 2, 3, 1});
  const std::int64_t batch = grid.size(0);
  const Tensor tokens = concat({class_token_->expand({batch, -1, -1}),
                                grid.reshape({batch, grid.size(1) * grid.size(2), config_.width})},
                               1);
  const Tensor x = tokens + positions_for(grid.size(1), grid.size(2));
  return norm_(run_blocks(*blocks_, dropout(x, live_dropout(config_.hidden_dropout, *this)), {}));
}

Tensor Vit::operator()(const Tensor& pixels) const {
  const Tensor states = hidden_states(pixels);
  Tensor summary = states.select(1, 0);
  if (!head_) return summary;
  return head_(is_dinov2(config_) ? concat({summary, mean(states.slice(1, 1), 1)}, 1) : summary);
}

}  // namespace tenslet::models
