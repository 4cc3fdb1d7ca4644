// Phi-3 and Phi-4: their products are stored packed, and RoPE may turn only a part of each head.
#include <nlohmann/json.hpp>

#include "families/decoder_family.hpp"

namespace tenslet::models {
namespace {

void list_fields(ConfigFields& fields, LlamaConfig& config) {
  list_activation(fields, "hidden_act", config.activation);
  fields.fraction("resid_pdrop", config.residual_dropout);
  fields.size("sliding_window", config.window);
  list_rope(fields, config);
  fields.set("partial_rotary_factor", config.rope.partial_rotary_factor);
  if (config.rope.scaling == RopeScaling::longrope) {
    fields.set("original_max_position_embeddings", config.rope.original_positions);
  }
}

}  // namespace

DecoderFamily phi3_family() {
  return {.architecture = "Phi3ForCausalLM",
          .defaults = {.model_type = "phi3",
                       .vocabulary = 32064,
                       .positions = 4096,
                       .width = 3072,
                       .hidden = 8192,
                       .eps = 1e-5F,
                       .rope = {.original_positions = 4096},
                       .start_token = 1,
                       .end_tokens = {32000}},
          .list_fields = list_fields,
          .is_stored_packed = true};
}

}  // namespace tenslet::models
