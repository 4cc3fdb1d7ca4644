// What a family says of itself, so that `Llama` can be one of its models.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/llama.hpp>

#include "loading/config_fields.hpp"
#include "loading/rope_fields.hpp"

namespace tenslet::models {

struct DecoderFamily {
  std::string_view architecture;
  /// Its `model_type`, and what the keys that a config.json leaves out stand for.
  LlamaConfig defaults;
  /// Lists the keys that not all these families have, after those that they do.
  void (*list_fields)(ConfigFields&, LlamaConfig&);
  /// Sets what its blocks always have. May be null.
  void (*set_block)(BlockOptions&) = nullptr;
  /// Whether its checkpoints have qkv_proj and gate_up_proj, and not their parts.
  bool is_stored_packed = false;
  /// Whether the embeddings are multiplied by the square root of the width.
  bool scales_embeddings = false;
};

DecoderFamily gemma3_family();
DecoderFamily llama_family();
DecoderFamily mistral_family();
DecoderFamily phi3_family();
DecoderFamily qwen2_family();
DecoderFamily qwen3_family();

/// All of those, Llama's own first.
const std::vector<DecoderFamily>& decoder_families();
/// Throws ArgumentError if there is none of that `model_type`.
const DecoderFamily& decoder_family(const std::string& model_type);

/// What config.json says of a model. Throws ArgumentError if the family has no key for a setting.
Metadata settings_of(const LlamaConfig& config);

void list_activation(ConfigFields& fields, const std::string& key, Activation& activation);

/// Lists which layers have the window, once that has been listed. A file that does not say means
/// those for which `is_sliding` holds.
void list_layer_types(ConfigFields& fields, LlamaConfig& config,
                      const std::function<bool(std::int64_t layer)>& is_sliding);

/// The window as Qwen2 and Qwen3 spell it.
void list_qwen_window(ConfigFields& fields, LlamaConfig& config);

}  // namespace tenslet::models
