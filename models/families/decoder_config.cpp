// The keys of config.json that Llama shares with its kin.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "fail.hpp"
#include "families/decoder_family.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

constexpr std::string_view sliding_type = "sliding_attention";
constexpr std::string_view full_type = "full_attention";

void list_tokens(ConfigFields& fields, LlamaConfig& config) {
  fields.token("bos_token_id", config.start_token);
  fields.tokens("eos_token_id", config.end_tokens);
}

void list_fields(ConfigFields& fields, LlamaConfig& config) {
  const DecoderFamily& family = decoder_family(config.model_type);
  fields.model_type(config.model_type, family.architecture, true);
  fields.refuse_if_set({"rope_interleaved", "per_layer_config"});
  fields.refuse_if_false({"is_causal"});
  fields.size("vocab_size", config.vocabulary);
  fields.size("max_position_embeddings", config.positions);
  fields.size("hidden_size", config.width);
  fields.size("intermediate_size", config.hidden);
  fields.size("num_hidden_layers", config.layers, max_layers);
  fields.size("num_attention_heads", config.heads);
  fields.size("num_key_value_heads", config.kv_heads);
  fields.size("head_dim", config.head_dim);
  // Some families have other defaults for these two, and take no null.
  fields.set("num_key_value_heads", config.kv_heads.value_or(config.heads));
  fields.set("head_dim", config.head_dim.value_or(config.width / config.heads));
  fields.fraction("rms_norm_eps", config.eps);
  fields.fraction("attention_dropout", config.attention_dropout);
  fields.flag("tie_word_embeddings", config.tied_head);
  if (fields.has("bos_token_id")) config.start_token.reset();
  if (fields.has("eos_token_id")) config.end_tokens.clear();
  list_tokens(fields, config);
  // Some files mark its absence by -1.
  const Json pad = fields["pad_token_id"];
  if (!pad.is_number() || pad.number() >= 0) fields.token("pad_token_id", config.pad_token);
  family.list_fields(fields, config);
}

/// The first setting that is in use, but that the family has listed no key for. Null if none is.
const char* unlisted_key(const LlamaConfig& config, const Metadata& settings) {
  const std::array<std::pair<const char*, bool>, 8> uses{{
      {"attention_bias", config.attention_bias},
      {"mlp_bias", config.mlp_bias},
      {"query_pre_attn_scalar", config.query_pre_attn_scalar.has_value()},
      {"sliding_window", config.window.has_value()},
      {"layer_types", !config.sliding_layers.empty()},
      {"rope_local_base_freq", config.sliding_rope.has_value()},
      {"partial_rotary_factor", config.rope.partial_rotary_factor != 1},
      {"resid_pdrop", config.residual_dropout != 0},
  }};
  for (const auto& [key, is_used] : uses) {
    if (is_used && !settings.contains(key)) return key;
  }
  return nullptr;
}

/// transformers would pass over these keys, where whoever wrote them meant them to be followed.
void refuse_other_families_keys(const ConfigFields& fields, const LlamaConfig& config) {
  const auto is_unlisted = [&](const char* key) { return !fields.settings().contains(key); };
  const std::string advice = fmt::format(" for the model_type {}", config.model_type);
  if (const char* key = unlisted_key(config, fields.settings())) {
    (fields[key].is_null() ? fields["rope_parameters"][key] : fields[key]).refuse(advice);
  }
  const Json window = fields["sliding_window"];
  if (is_unlisted("sliding_window") && window.is_set() && window.integer(1) < config.positions) {
    window.refuse(advice);
  }
  if (!is_unlisted("layer_types")) return;
  for (const Json& type : fields["layer_types"].elements()) {
    if (type.string() != (config.window ? sliding_type : full_type)) type.refuse(advice);
  }
}

}  // namespace

const DecoderFamily& decoder_family(const std::string& model_type) {
  std::vector<std::string_view> known;
  for (const DecoderFamily& family : decoder_families()) {
    if (family.defaults.model_type == model_type) return family;
    known.push_back(family.defaults.model_type);
  }
  fail<ArgumentError>("Llama: expected one of the model types {}, but got '{:.80}'",
                      fmt::format("{}", fmt::join(known, ", ")), model_type);
}

LlamaConfig LlamaConfig::read(const Checkpoint& checkpoint) {
  ConfigFields fields(Json::required(checkpoint, "config.json"));
  const std::string type = fields["model_type"].string_or("llama");
  const auto has_type = [&](const DecoderFamily& one) { return one.defaults.model_type == type; };
  if (std::ranges::none_of(decoder_families(), has_type)) {
    fields["model_type"].refuse(" as a Llama");
  }
  LlamaConfig config = decoder_family(type).defaults;
  list_fields(fields, config);
  refuse_other_families_keys(fields, config);
  ConfigFields generation(Json::if_present(checkpoint, "generation_config.json"));
  list_tokens(generation, config);
  config.generation = GenerationSettings::read(checkpoint);
  return config;
}

Metadata settings_of(const LlamaConfig& config) {
  Metadata settings = settings_of(config, list_fields);
  if (const char* key = unlisted_key(config, settings)) {
    fail<ArgumentError>("Llama: the model_type {} has no {}", config.model_type, key);
  }
  return settings;
}

void list_activation(ConfigFields& fields, const std::string& key, Activation& activation) {
  // In the order of Activation.
  constexpr std::array names{"gelu", "gelu_pytorch_tanh", "relu", "silu"};
  const Json given = fields[key];
  given.allow_only({"silu", "swish", "relu", "gelu", "gelu_pytorch_tanh", "gelu_new"});
  if (!given.is_null()) {
    const std::string& name = given.string();
    activation = name == "silu" || name == "swish" ? Activation::silu
                 : name == "relu"                  ? Activation::relu
                 : name == "gelu"                  ? Activation::gelu
                                                   : Activation::gelu_tanh;
  }
  fields.set(key, names.at(static_cast<std::size_t>(activation)));
}

void list_layer_types(ConfigFields& fields, LlamaConfig& config,
                      const std::function<bool(std::int64_t layer)>& is_sliding) {
  if (const Json types = fields["layer_types"]; !types.is_null()) {
    for (const Json& type : types.elements()) {
      type.allow_only({sliding_type, full_type});
      config.sliding_layers.push_back(type.string() == sliding_type);
      if (config.sliding_layers.back() && !config.window) type.refuse(" without a sliding window");
    }
    if (std::ssize(config.sliding_layers) != config.layers) {
      types.reject(fmt::format("a list with a type for each of {} layers", config.layers));
    }
  } else if (fields.has_file() && config.window) {
    for (std::int64_t layer = 0; layer < config.layers; ++layer) {
      config.sliding_layers.push_back(is_sliding(layer));
    }
  }
  std::vector<std::string_view> types(config.layers);
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    types[layer] = config.is_sliding(layer) ? sliding_type : full_type;
  }
  fields.set("layer_types", types);
}

}  // namespace tenslet::models
