// ViT, and DINOv2, which adds a layer scale and has other names.
#include <nlohmann/json.hpp>

#include <algorithm>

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

struct Grid {
  std::int64_t rows;
  std::int64_t columns;
};

/// Of the patches that have position embeddings.
Grid grid_of(const VitConfig& config) {
  return {config.image_height / config.patch_size, config.image_width / config.patch_size};
}

void list_factor(ConfigFields& fields, const std::string& key, double& value) {
  if (!fields[key].is_null()) value = fields[key].number();
  if (value < 0 || value > max_factor) fields[key].reject("from 0 to 1024");
  fields.set(key, value);
}

/// One number for a square, or else the height and the width.
void list_image_size(ConfigFields& fields, VitConfig& config) {
  const Json size = fields["image_size"];
  if (size.is_null() ? config.image_height == config.image_width : !size.is_array()) {
    fields.size("image_size", config.image_height, max_side);
    config.image_width = config.image_height;
    return;
  }
  std::vector edges{config.image_height, config.image_width};
  fields.sizes("image_size", edges, 1, max_side);
  if (edges.size() != 2) size.reject("a number, or a height and a width");
  // transformers takes DINOv2's position embeddings for those of a square.
  if (is_dinov2(config) && edges[0] != edges[1]) size.refuse(", since it is not a square");
  config.image_height = edges[0];
  config.image_width = edges[1];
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
  list_image_size(fields, config);
  fields.size("patch_size", config.patch_size, std::min(config.image_height, config.image_width));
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

auto head_of(const VitConfig& config, const nn::Init& init) {
  return normal_linear((is_dinov2(config) ? 2 : 1) * config.width, std::ssize(config.labels),
                       deviation, true, nn::Projection::Order::out_in, init);
}

}  // namespace

VitConfig VitConfig::read(const Checkpoint& checkpoint) {
  return read_config(checkpoint, list_fields);
}

Vit::Vit(const VitConfig& config, const nn::Init& init) : config_(config) {
  if (config.model_type != "vit" && !is_dinov2(config)) {
    fail<ArgumentError>("Vit: model_type must be vit or dinov2, but is {}", config.model_type);
  }
  for (const std::int64_t edge : {config.image_height, config.image_width}) {
    if (config.patch_size >= 1 && edge >= config.patch_size && edge <= max_side) continue;
    fail<ArgumentError>("Vit: expected an image's edges from the patch_size, {}, to {}, but got {}",
                        config.patch_size, max_side, edge);
  }
  const std::int64_t width = config.width;
  const auto [rows, columns] = grid_of(config);
  const nn::Conv2d::Options patches{
      .in = config.channels, .out = width, .size = config.patch_size, .stride = config.patch_size};
  add_module("patches", nn::Conv2d(patches, init));
  add_parameter("cls_token", initial_values({1, 1, width}, 0, deviation, init));
  add_parameter("position_embeddings",
                initial_values({1, 1 + rows * columns, width}, 0, deviation, init));
  if (is_dinov2(config) && config.mask_token) {
    add_parameter("mask_token", initial_values({1, width}, 0, 0, init));
  }
  add_module("blocks", blocks_of(config, init));
  add_module("norm", nn::LayerNorm({width, config.eps}, init));
  if (!config.labels.empty()) add_module("classifier", head_of(config, init));
  set_format(settings_of(config, list_fields), names(config));
}

Vit Vit::load(const Checkpoint& checkpoint, DType dtype, Device device,
              const std::vector<std::string>& labels) {
  VitConfig config = VitConfig::read(checkpoint);
  if (labels.empty()) return load_network<Vit>(checkpoint, config, dtype, device);
  config.labels = labels;
  auto model = skeleton<Vit>(checkpoint, config, dtype);
  model.load_with_fresh_head(checkpoint, {.dtype = dtype, .device = device}, [&](const auto& init) {
    model.add_module("classifier", head_of(config, init));
  });
  return model;
}

Tensor Vit::positions_for(std::int64_t rows, std::int64_t columns) const {
  const Grid grid = grid_of(config_);
  if (rows == grid.rows && columns == grid.columns) return *positions_;
  const Tensor stored =
      positions_->slice(1, 1).reshape({1, grid.rows, grid.columns, -1}).permute({0, 3, 1, 2});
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
