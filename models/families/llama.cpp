// Llama 1 to 3, and the many models that keep its configuration, such as SmolLM2.
#include "families/decoder_family.hpp"

namespace tenslet::models {
namespace {

void list_fields(ConfigFields& fields, LlamaConfig& config) {
  list_activation(fields, "hidden_act", config.activation);
  fields.flag("attention_bias", config.attention_bias);
  fields.flag("mlp_bias", config.mlp_bias);
  list_rope(fields, config);
}

}  // namespace

DecoderFamily llama_family() {
  return {.architecture = "LlamaForCausalLM",
          .defaults = {.start_token = 1, .end_tokens = {2}},
          .list_fields = list_fields};
}

}  // namespace tenslet::models
