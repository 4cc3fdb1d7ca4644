#include "models/tiny_whisper.hpp"

#include <cmath>
#include <numbers>

#include <tenslet/io.hpp>
#include <tenslet/ops.hpp>

namespace tenslet::testing {
namespace {

NamedTensors random_weights() {
  constexpr std::int64_t width = 32;
  constexpr std::int64_t hidden = 48;
  manual_seed(2);
  NamedTensors weights;
  const auto add = [&](const std::string& name, const Shape& shape, double mean = 0) {
    weights["model." + name] = randn(shape, float32, "cpu") * 0.2 + mean;
  };
  const auto add_layer = [&](const std::string& name, const Shape& shape) {
    add(name + ".weight", shape, shape.size() == 1 ? 1 : 0);
    if (!name.ends_with("k_proj")) add(name + ".bias", {shape[0]});
  };
  const auto add_attention = [&](const std::string& name) {
    for (const char* part : {".q_proj", ".k_proj", ".v_proj", ".out_proj"}) {
      add_layer(name + part, {width, width});
    }
    add_layer(name + "_layer_norm", {width});
  };
  add_layer("encoder.conv1", {width, 8, 3});
  add_layer("encoder.conv2", {width, width, 3});
  add("encoder.embed_positions.weight", {150, width});
  add("decoder.embed_positions.weight", {tiny_whisper_positions, width});
  add("decoder.embed_tokens.weight", {tiny_whisper_vocabulary, width});
  add_layer("encoder.layer_norm", {width});
  add_layer("decoder.layer_norm", {width});
  for (const std::string block : {"encoder.layers.0.", "decoder.layers.0.", "decoder.layers.1."}) {
    add_attention(block + "self_attn");
    if (block.starts_with("decoder")) add_attention(block + "encoder_attn");
    add_layer(block + "fc1", {hidden, width});
    add_layer(block + "fc2", {width, hidden});
    add_layer(block + "final_layer_norm", {width});
  }
  return weights;
}

}  // namespace

void write_tiny_whisper(const Scratch& folder) {
  write_tiny_gpt2(folder);
  folder.write("config.json", R"({"model_type": "whisper", "vocab_size": 418, "num_mel_bins": 8,
      "d_model": 32, "max_source_positions": 150, "max_target_positions": 24,
      "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 48,
      "decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 48})");
  folder.write("preprocessor_config.json", R"({"chunk_length": 3, "feature_size": 8})");
  write_generation_config(folder);
  save(folder / "model.safetensors", random_weights());
}

void write_generation_config(const Scratch& folder, const std::string& extra) {
  // Only lower-case letters are left as text.
  std::string suppressed = "260, 261, 262, 263, 264, 265";
  for (int token = 0; token < token_end; ++token) {
    if (token < 'a' || token > 'z') suppressed.append(", ").append(std::to_string(token));
  }
  folder.write("generation_config.json",
               R"({"decoder_start_token_id": 260, "eos_token_id": 259, "is_multilingual": true,
      "lang_to_id": {"<|en|>": 261, "<|de|>": 262}, "no_timestamps_token_id": 266,
      "task_to_id": {"translate": 263, "transcribe": 264}, "max_initial_timestamp_index": 5,
      "forced_decoder_ids": [[1, null], [2, 264]], "begin_suppress_tokens": [259],
      "alignment_heads": [[0, 3], [1, 0]], "suppress_tokens": [)" +
                   suppressed + "]" + (extra.empty() ? "" : ", ") + extra + "}");
}

std::vector<float> warble(double seconds, int rate) {
  std::vector<float> samples(std::lround(seconds * rate));
  for (std::size_t at = 0; at < samples.size(); ++at) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(at) / rate;
    const double low = std::sin(500 * angle + 900 * std::sin(0.3 * angle));
    const double high = std::sin(2000 * angle + 1100 * std::sin(0.7 * angle));
    samples[at] = static_cast<float>(0.3 * low * std::sin(1.1 * angle) + 0.1 * high);
  }
  return samples;
}

}  // namespace tenslet::testing
