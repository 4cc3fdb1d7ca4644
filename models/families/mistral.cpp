// Mistral: Llama with a sliding window.
#include "families/decoder_family.hpp"

namespace tenslet::models {
namespace {

void list_fields(ConfigFields& fields, LlamaConfig& config) {
  list_activation(fields, "hidden_act", config.activation);
  fields.size("sliding_window", config.window);
  // With this key transformers takes the model for a Ministral, so it is not written needlessly.
  if (!fields["layer_types"].is_null() || !config.sliding_layers.empty()) {
    list_layer_types(fields, config, [](std::int64_t) { return true; });
  }
  list_rope(fields, config);
}

}  // namespace

DecoderFamily mistral_family() {
  return {.architecture = "MistralForCausalLM",
          .defaults = {.model_type = "mistral",
                       .positions = 131072,
                       .kv_heads = 8,
                       .hidden = 14336,
                       .window = 4096,
                       .start_token = 1,
                       .end_tokens = {2}},
          .list_fields = list_fields};
}

}  // namespace tenslet::models
