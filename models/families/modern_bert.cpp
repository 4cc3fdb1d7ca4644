// ModernBERT: pre-norm blocks with RoPE and a gated MLP, most of which attend to a window.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <tenslet/models/modern_bert.hpp>

#include "families/bert_family.hpp"
#include "families/decoder_family.hpp"
#include "layers/parts.hpp"
#include "layers/rope.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

constexpr const char* full_type = "full_attention";
constexpr const char* sliding_type = "sliding_attention";

void list_layer_types(ConfigFields& fields, ModernBertConfig& config) {
  if (const Json types = fields["layer_types"]; !types.is_null()) {
    for (const Json& type : types.elements()) {
      type.allow_only({full_type, sliding_type});
      config.sliding_layers.push_back(type.string() == sliding_type);
    }
    if (std::ssize(config.sliding_layers) != config.layers) {
      types.reject(fmt::format("a list with a type for each of {} layers", config.layers));
    }
  } else if (const Json period = fields["global_attn_every_n_layers"]; !period.is_null()) {
    for (std::int64_t layer = 0; layer < config.layers; ++layer) {
      config.sliding_layers.push_back(layer % period.integer(1) != 0);
    }
  }
  std::vector<std::string> types(config.layers);
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    types[layer] = config.is_sliding(layer) ? sliding_type : full_type;
  }
  fields.set("layer_types", types);
}

/// Gives what `rope_parameters` says of one type of layer. `key` is where older files keep it.
nlohmann::json list_theta(ConfigFields& fields, const char* type, const char* key, double& theta) {
  const Json parameters = fields["rope_parameters"][type];
  parameters["rope_type"].allow_only({"default"});
  parameters.for_each_member([](const std::string& name, const Json& value) {
    if (name != "rope_type" && name != "rope_theta") value.allow_only_unset();
  });
  for (const Json& value : {fields[key], parameters["rope_theta"]}) {
    if (!value.is_null()) theta = value.number();
  }
  fields.set(key, theta);
  return {{"rope_type", "default"}, {"rope_theta", theta}};
}

void list_rope(ConfigFields& fields, ModernBertConfig& config) {
  fields.refuse_if_set({"rope_scaling"});
  fields["rope_parameters"].for_each_member([](const std::string& type, const Json& value) {
    if (type != full_type && type != sliding_type) value.refuse();
  });
  const auto full = list_theta(fields, full_type, "global_rope_theta", config.rope_theta);
  if (fields.has("local_rope_theta")) config.sliding_rope_theta = config.rope_theta;
  const auto local =
      list_theta(fields, sliding_type, "local_rope_theta", config.sliding_rope_theta);
  fields.set("rope_parameters", {{full_type, full}, {sliding_type, local}});
}

void list_fields(ConfigFields& fields, ModernBertConfig& config) {
  fields.model_type("modernbert", "ModernBertModel");
  fields.refuse_if_set({"is_causal", "is_decoder"});
  fields.size("vocab_size", config.vocabulary);
  fields.size("max_position_embeddings", config.positions);
  fields.size("hidden_size", config.width);
  fields.size("num_hidden_layers", config.layers, max_layers);
  fields.heads("num_attention_heads", config.heads, config.width);
  fields.size("intermediate_size", config.hidden);
  list_activation(fields, "hidden_activation", config.activation);
  fields.fraction("norm_eps", config.eps);
  fields.flag("norm_bias", config.norm_bias);
  fields.flag("attention_bias", config.attention_bias);
  fields.flag("mlp_bias", config.mlp_bias);
  fields.size("local_attention", config.window);
  list_layer_types(fields, config);
  list_rope(fields, config);
  fields.choice("classifier_pooling", config.classifier_pools_by_mean, "mean", "cls");
  fields.flag("classifier_bias", config.classifier_bias);
  list_activation(fields, "classifier_activation", config.classifier_activation);
  fields.fraction("embedding_dropout", config.embedding_dropout);
  fields.fraction("attention_dropout", config.attention_dropout);
  fields.fraction("mlp_dropout", config.mlp_dropout);
  fields.fraction("classifier_dropout", config.classifier_dropout);
}

NameTable names() {
  return {.rules = {{"words.", {"embeddings.tok_embeddings."}}, {"norm.", {"embeddings.norm."}}},
          .base_prefix = "model.",
          .body = {"embeddings.", "layers.", "final_norm."},
          .ignored = {"head.", "decoder."}};
}

BlockOptions block_of(const ModernBertConfig& config, std::int64_t layer) {
  return {.width = config.width,
          .heads = config.heads,
          .hidden = config.hidden,
          .eps = config.eps,
          .norm_bias = config.norm_bias,
          .activation = config.activation,
          .gated = true,
          .bias = config.mlp_bias,
          .qkv_bias = config.attention_bias,
          .out_bias = config.attention_bias,
          .attention_dropout = config.attention_dropout,
          .activation_dropout = config.mlp_dropout,
          // The embeddings' norm serves the first layer.
          .names = {.attention_norm = layer == 0 ? "" : "attn_norm",
                    .attention = "attn",
                    .qkv = "Wqkv",
                    .out = "Wo",
                    .mlp_norm = "mlp_norm",
                    .up = "Wi",
                    .down = "Wo"}};
}

nn::LayerNorm::Options norm_of(const ModernBertConfig& config) {
  return {.width = config.width, .eps = config.eps, .bias = config.norm_bias};
}

}  // namespace

ModernBertConfig ModernBertConfig::read(const Checkpoint& checkpoint) {
  return read_config(checkpoint, list_fields);
}

ModernBert::ModernBert(const ModernBertConfig& config, const nn::Init& init) : config_(config) {
  if (config.layers < 1 || config.positions < 1 || config.window < 1) {
    fail<ArgumentError>("ModernBert: layers, positions and window must be positive");
  }
  if (!config.sliding_layers.empty() && std::ssize(config.sliding_layers) != config.layers) {
    fail<ArgumentError>(
        "ModernBert: sliding_layers must have an entry for each of {} layers, not {}",
        config.layers, config.sliding_layers.size());
  }
  words_ = add_child("words", normal_embedding(config.vocabulary, config.width, init));
  norm_ = add_child("norm", nn::LayerNorm(norm_of(config), init));
  nn::ModuleList blocks;
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    blocks.append(TransformerBlock(block_of(config, layer), init));
  }
  blocks_ = add_child("layers", blocks);
  final_norm_ = add_child("final_norm", nn::LayerNorm(norm_of(config), init));
  for (const double theta : {config.rope_theta, config.sliding_rope_theta}) {
    rope_frequencies({.theta = theta}, config.width / config.heads);
  }
  set_format(settings_of(config, list_fields), names());
}

ModernBert ModernBert::load(const Checkpoint& checkpoint, DType dtype, Device device) {
  return load_network<ModernBert>(checkpoint, ModernBertConfig::read(checkpoint), dtype, device);
}

Tensor ModernBert::encode(const EncoderInput& input) const {
  const std::int64_t length = input.ids.size(1);
  const Tensor columns = arange(length, int32, input.ids.device());
  const auto context_with = [&](double theta) {
    return BlockContext{.mask = input.mask,
                        .rotation = rotation_at(input.positions.value_or(columns), {},
                                                {.theta = theta}, config_.width / config_.heads)};
  };
  const BlockContext full = context_with(config_.rope_theta);
  BlockContext sliding = context_with(config_.sliding_rope_theta);
  if (const std::int64_t reach = config_.window / 2; reach + 1 < length) {
    const Tensor is_near = abs(columns - columns.unsqueeze(1)) <= reach;
    sliding.mask = input.mask ? logical_and(*input.mask, is_near) : is_near;
  }

  Tensor x = dropout(norm_(words_(input.ids)), live_dropout(config_.embedding_dropout, *this));
  std::int64_t layer = 0;
  for (const nn::Child<>& block : blocks_->items()) {
    x = block(x, config_.is_sliding(std::min(layer++, config_.layers - 1)) ? sliding : full);
  }
  return final_norm_(x);
}

HeadLayout ModernBert::head_layout(bool per_token) const {
  const Activation activation = config_.classifier_activation;
  return {.architecture = classifier_architecture("ModernBert", per_token),
          .dense = "head.dense.",
          .norm = "head.norm.",
          .activation = [activation](const Tensor& x) { return activate(x, activation); },
          .dense_bias = config_.classifier_bias,
          .norm_options = norm_of(config_),
          .pools_by_mean = config_.classifier_pools_by_mean,
          .classifier_dropout = config_.classifier_dropout};
}

}  // namespace tenslet::models
