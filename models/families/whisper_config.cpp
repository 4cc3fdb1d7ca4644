// Reading Whisper's sizes and weights from a checkpoint.
#include <tenslet/models/whisper.hpp>

#include "fail.hpp"
#include "loading/loading.hpp"
#include "loading/weight_sources.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t max_positions = 1 << 20;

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

WeightSources sources_of(const WhisperConfig& config) {
  const std::int64_t width = config.width;
  WeightSources sources;
  const auto add_same = [&](const std::string& name, const Shape& shape) {
    sources.add_layer(name + ".", {name}, shape);
  };
  const auto add_table = [&](const std::string& name, std::int64_t rows) {
    sources.add(name + ".weight", {name + ".weight"}, {rows, width});
  };
  add_same("encoder.conv1", {width, config.mel_bands, 3});
  add_same("encoder.conv2", {width, width, 3});
  add_table("encoder.embed_positions", config.encoder.positions);
  add_same("encoder.layer_norm", {width});
  add_table("decoder.embed_tokens", config.vocabulary);
  add_table("decoder.embed_positions", config.decoder.positions);
  add_same("decoder.layer_norm", {width});

  const auto add_packed = [&](const std::string& ours, const std::string& attention) {
    sources.add_layer(ours, {attention + "q_proj", attention + "k_proj", attention + "v_proj"},
                      {width, width});
    add_same(attention + "out_proj", {width, width});
  };
  for (std::int64_t layer = 0; layer < config.encoder.layers; ++layer) {
    const std::string block = fmt::format("encoder.layers.{}.", layer);
    add_packed(block + "self_attn.in_proj_", block + "self_attn.");
    sources.add_layer(block + "norm1.", {block + "self_attn_layer_norm"}, {width});
    sources.add_layer(block + "linear1.", {block + "fc1"}, {config.encoder.hidden, width});
    sources.add_layer(block + "linear2.", {block + "fc2"}, {width, config.encoder.hidden});
    sources.add_layer(block + "norm2.", {block + "final_layer_norm"}, {width});
  }
  for (std::int64_t layer = 0; layer < config.decoder.layers; ++layer) {
    const std::string block = fmt::format("decoder.layers.{}.", layer);
    const std::string cross = block + "encoder_attn.";
    add_packed(block + "self_attn.qkv_proj.", block + "self_attn.");
    add_same(cross + "q_proj", {width, width});
    sources.add_layer(cross + "kv_proj.", {cross + "k_proj", cross + "v_proj"}, {width, width});
    add_same(cross + "out_proj", {width, width});
    add_same(block + "fc1", {config.decoder.hidden, width});
    add_same(block + "fc2", {width, config.decoder.hidden});
    for (const char* norm : {"self_attn", "encoder_attn", "final"}) {
      add_same(block + norm + "_layer_norm", {width});
    }
  }
  return sources;
}

/// Without their prefix, or the head's copy of the embedding.
NamedTensors model_weights(const Checkpoint& checkpoint) {
  NamedTensors weights = renamed_weights(
      checkpoint, [](const std::string& stored) { return without_prefix(stored, "model."); });
  if (const auto head = weights.extract("proj_out.weight")) {
    weights.emplace("decoder.embed_tokens.weight", head.mapped());
  }
  return weights;
}

}  // namespace

WhisperConfig WhisperConfig::read(const Checkpoint& checkpoint) {
  const Json json(checkpoint.require("config.json"));
  json["model_type"].allow_only({"whisper"});
  for (const char* key : {"scale_embedding", "pruned_heads", "auto_map", "quantization_config"}) {
    json[key].allow_only_unset();
  }
  if (!json["tie_word_embeddings"].boolean_or(true)) json["tie_word_embeddings"].refuse();

  WhisperConfig config;
  const auto read_stack = [&](const std::string& name, Stack& stack) {
    read_size(json[name + "_layers"], stack.layers, max_layers);
    read_size(json[name + "_attention_heads"], stack.heads);
    read_size(json[name + "_ffn_dim"], stack.hidden);
    if (config.width % stack.heads != 0) {
      json[name + "_attention_heads"].reject("a divisor of d_model");
    }
  };
  read_size(json["vocab_size"], config.vocabulary);
  read_size(json["num_mel_bins"], config.mel_bands, 1024);
  read_size(json["d_model"], config.width, 1 << 20);
  read_size(json["max_source_positions"], config.encoder.positions, max_positions);
  read_size(json["max_target_positions"], config.decoder.positions, max_positions);
  read_stack("encoder", config.encoder);
  read_stack("decoder", config.decoder);
  read_gelu(json["activation_function"], config.gelu);

  // transformers 5 saves a processor's settings in one file.
  const Json preprocessor = Json::if_present(checkpoint, "preprocessor_config.json");
  check_preprocessor(
      preprocessor.is_null()
          ? Json::if_present(checkpoint, "processor_config.json")["feature_extractor"]
          : preprocessor,
      config);
  return config;
}

Whisper Whisper::load(const Checkpoint& checkpoint, DType dtype, Device device) {
  if (!is_float(dtype)) {
    fail<ArgumentError>("Whisper: expected a float dtype, but got {}", to_string(dtype));
  }
  const WhisperConfig config = WhisperConfig::read(checkpoint);
  const WeightSources sources = sources_of(config);
  const NamedShapes shapes = sources.shapes();
  NamedTensors weights = model_weights(checkpoint);
  // Keys have no bias. One of zeros lets them share a product with the queries and values.
  const Tensor no_bias = zeros({config.width}, dtype, "cpu");
  for (const auto& [name, shape] : shapes) {
    if (name.ends_with(".k_proj.bias")) weights.emplace(name, no_bias);
  }
  check_weights(checkpoint, shapes, weights);

  Whisper model(config, {.dtype = dtype, .device = device, .fill = false});
  sources.fill(model.state_dict(), std::move(weights));
  model.eval();
  return model;
}

}  // namespace tenslet::models
