#include <fmt/format.h>

#include <tenslet/models/bert.hpp>

#include "fail.hpp"
#include "loading/loading.hpp"
#include "loading/weight_sources.hpp"

namespace tenslet::models {
namespace {

WeightSources sources_of(const BertConfig& config) {
  const std::int64_t width = config.width;
  WeightSources sources;
  sources.add("words.weight", {"embeddings.word_embeddings.weight"}, {config.vocabulary, width});
  sources.add("positions.weight", {"embeddings.position_embeddings.weight"},
              {config.positions, width});
  sources.add("token_types.weight", {"embeddings.token_type_embeddings.weight"},
              {config.token_types, width});
  sources.add_layer("norm.", {"embeddings.LayerNorm"}, {width});
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string ours = fmt::format("blocks.{}.", layer);
    const std::string theirs = fmt::format("encoder.layer.{}.", layer);
    const std::string attention = theirs + "attention.";
    sources.add_layer(ours + "self_attn.in_proj_",
                      {attention + "self.query", attention + "self.key", attention + "self.value"},
                      {width, width});
    sources.add_layer(ours + "self_attn.out_proj.", {attention + "output.dense"}, {width, width});
    sources.add_layer(ours + "norm1.", {attention + "output.LayerNorm"}, {width});
    sources.add_layer(ours + "linear1.", {theirs + "intermediate.dense"}, {config.hidden, width});
    sources.add_layer(ours + "linear2.", {theirs + "output.dense"}, {width, config.hidden});
    sources.add_layer(ours + "norm2.", {theirs + "output.LayerNorm"}, {width});
  }
  return sources;
}

/// The encoder's weights under their current names, without heads and stored buffers.
NamedTensors encoder_weights(const Checkpoint& checkpoint) {
  return renamed_weights(checkpoint, [](const std::string& stored) -> std::string {
    std::string name = without_prefix(stored, "bert.");
    if (!name.starts_with("embeddings.") && !name.starts_with("encoder.")) return "";
    if (name == "embeddings.position_ids" || name == "embeddings.token_type_ids") return "";
    if (name.ends_with(".gamma")) name.replace(name.size() - 5, 5, "weight");
    if (name.ends_with(".beta")) name.replace(name.size() - 4, 4, "bias");
    return name;
  });
}

}  // namespace

BertConfig BertConfig::read(const Checkpoint& checkpoint) {
  const Json json(checkpoint.require("config.json"));
  json["model_type"].allow_only({"bert"});
  json["position_embedding_type"].allow_only({"absolute"});
  for (const char* key :
       {"is_decoder", "add_cross_attention", "pruned_heads", "auto_map", "quantization_config"}) {
    json[key].allow_only_unset();
  }

  BertConfig config;
  read_size(json["vocab_size"], config.vocabulary);
  read_size(json["max_position_embeddings"], config.positions);
  read_size(json["type_vocab_size"], config.token_types);
  read_size(json["hidden_size"], config.width);
  read_size(json["num_hidden_layers"], config.layers, max_layers);
  read_size(json["num_attention_heads"], config.heads);
  read_size(json["intermediate_size"], config.hidden);
  if (config.width % config.heads != 0)
    json["num_attention_heads"].reject("a divisor of hidden_size");

  read_gelu(json["hidden_act"], config.gelu);
  if (const Json eps = json["layer_norm_eps"]; !eps.is_null()) {
    if (eps.number() < 0 || eps.number() > 1) eps.reject("from 0 to 1");
    config.eps = static_cast<float>(eps.number());
  }
  return config;
}

Bert::Bert(const BertConfig& config, const nn::Init& init)
    : config_(config),
      words_(add_module("words", nn::Embedding({config.vocabulary, config.width}, init))),
      positions_(add_module("positions", nn::Embedding({config.positions, config.width}, init))),
      token_types_(
          add_module("token_types", nn::Embedding({config.token_types, config.width}, init))),
      norm_(add_module("norm", nn::LayerNorm({.width = config.width, .eps = config.eps}, init))) {
  const nn::EncoderBlock::Options block{.width = config.width,
                                        .heads = config.heads,
                                        .hidden = config.hidden,
                                        .norm_first = false,
                                        .gelu = config.gelu,
                                        .eps = config.eps};
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    blocks_.push_back(add_module(fmt::format("blocks.{}", layer), nn::EncoderBlock(block, init)));
  }
}

Bert Bert::load(const Checkpoint& checkpoint, DType dtype, Device device) {
  if (dtype == float8_e4m3) return in_fp8(load(checkpoint, float32, "cpu"), device);
  if (!is_float(dtype)) {
    fail<ArgumentError>("Bert: expected a float dtype or float8_e4m3, but got {}",
                        to_string(dtype));
  }
  const BertConfig config = BertConfig::read(checkpoint);
  const WeightSources sources = sources_of(config);
  NamedTensors weights = encoder_weights(checkpoint);
  check_weights(checkpoint, sources.shapes(), weights);

  Bert model(config, {.dtype = dtype, .device = device, .fill = false});
  sources.fill(model.state_dict(), std::move(weights));
  return model;
}

Tensor Bert::operator()(const Tensor& ids, const std::optional<Tensor>& keep,
                        const std::optional<Tensor>& token_types) const {
  if (ids.rank() != 2 || ids.size(1) > config_.positions) {
    fail<ArgumentError>("Bert: expected ids [batch, at most {}], but got {}", config_.positions,
                        to_string(ids.shape()));
  }
  if (keep && (keep->shape() != ids.shape() || keep->dtype() != bool_)) {
    fail<ArgumentError>("Bert: expected keep to be bool {}, but got {} {}", to_string(ids.shape()),
                        to_string(keep->dtype()), to_string(keep->shape()));
  }
  if (token_types && token_types->shape() != ids.shape()) {
    fail<ArgumentError>("Bert: expected token_types {}, but got {}", to_string(ids.shape()),
                        to_string(token_types->shape()));
  }

  const Tensor types =
      token_types ? token_types_(*token_types) : token_types_.weight().select(0, 0);
  Tensor x = norm_(words_(ids) + types + positions_.weight().slice(0, 0, ids.size(1)));

  AttentionOptions attention;
  if (keep) attention.mask = keep->unsqueeze(1).unsqueeze(1);
  for (const nn::EncoderBlock& block : blocks_) x = block(x, attention);
  return x;
}

}  // namespace tenslet::models
