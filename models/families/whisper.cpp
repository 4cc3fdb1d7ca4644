#include <tenslet/models/whisper.hpp>

#include "fail.hpp"
#include "layers/parts.hpp"
#include "loading/config_fields.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t max_size = 1 << 20;

void list_fields(ConfigFields& fields, WhisperConfig& config) {
  fields.model_type("whisper", "WhisperForConditionalGeneration");
  fields.refuse_if_set({"scale_embedding"});
  fields.refuse_if_false({"tie_word_embeddings"});
  fields.size("vocab_size", config.vocabulary);
  fields.size("num_mel_bins", config.mel_bands, 1024);
  fields.size("d_model", config.width, max_size);
  fields.size("max_source_positions", config.encoder.positions, max_size);
  fields.size("max_target_positions", config.decoder.positions, max_size);
  const auto list_stack = [&](const std::string& name, WhisperConfig::Stack& stack) {
    fields.size(name + "_layers", stack.layers, max_layers);
    fields.heads(name + "_attention_heads", stack.heads, config.width);
    fields.size(name + "_ffn_dim", stack.hidden);
    fields.fraction(name + "_layerdrop", stack.layerdrop);
  };
  list_stack("encoder", config.encoder);
  list_stack("decoder", config.decoder);
  fields.gelu("activation_function", config.gelu);
  fields.fraction("dropout", config.dropout);
  fields.fraction("attention_dropout", config.attention_dropout);
  fields.fraction("activation_dropout", config.activation_dropout);
  fields.flag("apply_spec_augment", config.spec_augment);
}

void check_preprocessor(const Json& json, const WhisperConfig& config) {
  json["feature_extractor_type"].allow_only({"WhisperFeatureExtractor"});
  json["padding_side"].allow_only({"right"});
  for (const char* key : {"dither", "padding_value", "do_normalize"}) json[key].allow_only_unset();
  const auto allow_only = [&](const char* key, double supported) {
    if (!json[key].is_null() && json[key].number() != supported) {
      json[key].refuse(fmt::format(" (supported: {})", supported));
    }
  };
  allow_only("sampling_rate", LogMel::sample_rate);
  allow_only("hop_length", LogMel::hop);
  allow_only("n_fft", 400);
  allow_only("feature_size", static_cast<double>(config.mel_bands));
  allow_only("chunk_length", static_cast<double>(config.window_samples()) / LogMel::sample_rate);
}

NameTable names() {
  const auto qkv = [](const std::string& attention) {
    return std::vector{attention + "q_proj.", attention + "k_proj.", attention + "v_proj."};
  };
  const std::string encoder = "model.encoder.layers.#.";
  const std::string decoder = "model.decoder.layers.#.";
  return {
      .rules = {{"encoder.layers.#.self_attn.in_proj_", qkv(encoder + "self_attn.")},
                {"encoder.layers.#.norm1.", {encoder + "self_attn_layer_norm."}},
                {"encoder.layers.#.linear1.", {encoder + "fc1."}},
                {"encoder.layers.#.linear2.", {encoder + "fc2."}},
                {"encoder.layers.#.norm2.", {encoder + "final_layer_norm."}},
                {"decoder.layers.#.self_attn.qkv_proj.", qkv(decoder + "self_attn.")},
                {"decoder.layers.#.encoder_attn.kv_proj.",
                 {decoder + "encoder_attn.k_proj.", decoder + "encoder_attn.v_proj."}},
                {"", {"model."}}},
      .base_prefix = "model.",
      // A bias on the keys adds the same to all of a query's scores. Having one lets the keys
      // share a product with the queries and values.
      .inert = {"encoder.layers.#.self_attn.k_proj.bias", "decoder.layers.#.self_attn.k_proj.bias",
                "decoder.layers.#.encoder_attn.k_proj.bias"},
      .tied = {{"proj_out.weight", "decoder.embed_tokens.weight"}},
      .token_embedding = "decoder.embed_tokens"};
}

nn::ModuleList blocks_of(const WhisperConfig& config, bool is_decoder, const nn::Init& init) {
  const WhisperConfig::Stack& stack = is_decoder ? config.decoder : config.encoder;
  const BlockNames decoder_names{.attention_norm = "self_attn_layer_norm",
                                 .out = "out_proj",
                                 .mlp_norm = "final_layer_norm",
                                 .mlp = "",
                                 .up = "fc1",
                                 .down = "fc2"};
  return make_blocks(stack.layers,
                     {.width = config.width,
                      .heads = stack.heads,
                      .hidden = stack.hidden,
                      .activation = activation_of(config.gelu),
                      .causal = is_decoder,
                      .cross_attention = is_decoder,
                      .attention_dropout = config.attention_dropout,
                      .activation_dropout = config.activation_dropout,
                      .residual_dropout = config.dropout,
                      .names = is_decoder ? decoder_names : encoder_layer_names()},
                     init);
}

nn::Conv1d filters(std::int64_t in, std::int64_t out, std::int64_t stride, const nn::Init& init) {
  return nn::Conv1d({.in = in, .out = out, .size = 3, .stride = stride, .padding = 1}, init);
}

void require_trainable(const WhisperConfig& config) {
  const char* setting = config.spec_augment            ? "apply_spec_augment"
                        : config.encoder.layerdrop > 0 ? "encoder_layerdrop"
                        : config.decoder.layerdrop > 0 ? "decoder_layerdrop"
                                                       : nullptr;
  if (setting == nullptr) return;
  fail<UnsupportedError>(
      "Whisper: {} is not supported in training mode: remove it from config.json, or call eval()",
      setting);
}

}  // namespace

WhisperConfig WhisperConfig::read(const Checkpoint& checkpoint) {
  const WhisperConfig config = read_config(checkpoint, list_fields);
  // transformers 5 saves a processor's settings in one file.
  const Json preprocessor = Json::if_present(checkpoint, "preprocessor_config.json");
  check_preprocessor(
      preprocessor.is_null()
          ? Json::if_present(checkpoint, "processor_config.json")["feature_extractor"]
          : preprocessor,
      config);
  return config;
}

// An optimizer's saved state goes by the order of the parameters, in which the encoder and the
// decoder interleave. So they are prefixes of names, and not modules.
Whisper::Whisper(const WhisperConfig& config, const nn::Init& init)
    : config_(config),
      first_filters_(add_child("encoder.conv1", filters(config.mel_bands, config.width, 1, init))),
      second_filters_(add_child("encoder.conv2", filters(config.width, config.width, 2, init))),
      audio_positions_(add_child("encoder.embed_positions",
                                 normal_embedding(config.encoder.positions, config.width, init))),
      encoder_norm_(add_child("encoder.layer_norm", nn::LayerNorm({config.width}, init))),
      words_(add_child("decoder.embed_tokens",
                       normal_embedding(config.vocabulary, config.width, init))),
      text_positions_(add_child("decoder.embed_positions",
                                normal_embedding(config.decoder.positions, config.width, init))),
      decoder_norm_(add_child("decoder.layer_norm", nn::LayerNorm({config.width}, init))),
      encoder_blocks_(add_child("encoder.layers", blocks_of(config, false, init))),
      decoder_blocks_(add_child("decoder.layers", blocks_of(config, true, init))) {
  set_format(settings_of(config, list_fields), names());
}

Whisper Whisper::load(const Checkpoint& checkpoint, DType dtype, Device device) {
  if (!is_float(dtype) && dtype != int8) {
    fail<ArgumentError>("Whisper: expected a float dtype or int8, but got {}", to_string(dtype));
  }
  return load_network<Whisper>(checkpoint, WhisperConfig::read(checkpoint), dtype, device);
}

Tensor Whisper::encode(const Tensor& features) const { return run_encoder(features, {}); }

Tensor Whisper::run_encoder(const Tensor& features, const BlockContext& context) const {
  if (features.rank() != 3 || features.size(1) != config_.mel_bands ||
      features.size(2) != config_.window_frames()) {
    fail<ArgumentError>("Whisper: expected features [batch, {}, {}], but got {}", config_.mel_bands,
                        config_.window_frames(), to_string(features.shape()));
  }
  if (!context.inference && is_training()) require_trainable(config_);
  const Tensor positions =
      first_rows(audio_positions_, config_.encoder.positions, features.device());
  const Tensor fine = gelu(first_filters_(features.to(dtype())));
  // A convolution's result is channels-last, so the transpose moves nothing.
  const Tensor x = (gelu(second_filters_(fine)) + positions.T()).transpose(1, 2);
  const double p = live_dropout(config_.dropout, *this, context);
  return encoder_norm_(run_blocks(*encoder_blocks_, dropout(x, p), context));
}

Tensor Whisper::decode(const Tensor& ids, const BlockContext& context,
                       std::span<const Tensor> cross_kv) const {
  const Tensor x =
      embed_tokens(words_, ids, dtype()) + embed_positions(text_positions_, ids, context.cache);
  const double p = live_dropout(config_.dropout, *this, context);
  return run_blocks(*decoder_blocks_, dropout(x, p), context, cross_kv);
}

Tensor Whisper::logits(const Tensor& hidden) const {
  return tied_head(words_, decoder_norm_(hidden));
}

Tensor Whisper::operator()(const Tensor& features, const Tensor& ids) const {
  if (ids.rank() != 2 || features.rank() != 3 || ids.size(0) != features.size(0) ||
      ids.size(1) > config_.decoder.positions) {
    fail<ArgumentError>(
        "Whisper: expected features [batch, {}, {}] and ids [batch, at most {}], but got {} and {}",
        config_.mel_bands, config_.window_frames(), config_.decoder.positions,
        to_string(features.shape()), to_string(ids.shape()));
  }
  return logits(decode(ids, {.memory = encode(features)}));
}

}  // namespace tenslet::models
