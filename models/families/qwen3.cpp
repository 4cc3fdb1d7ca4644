// Qwen3: Qwen2 with a norm on each head's queries and keys, in place of the biases.
#include "families/decoder_family.hpp"

namespace tenslet::models {
namespace {

void list_fields(ConfigFields& fields, LlamaConfig& config) {
  list_activation(fields, "hidden_act", config.activation);
  fields.flag("attention_bias", config.attention_bias);
  list_qwen_window(fields, config);
  list_rope(fields, config);
}

}  // namespace

DecoderFamily qwen3_family() {
  LlamaConfig defaults = qwen2_family().defaults;
  defaults.model_type.assign("qwen3");
  defaults.head_dim = 128;
  return {.architecture = "Qwen3ForCausalLM",
          .defaults = defaults,
          .list_fields = list_fields,
          .set_block = [](BlockOptions& block) { block.qk_norm = true; }};
}

}  // namespace tenslet::models
