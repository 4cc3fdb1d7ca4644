// Gemma 3's text model: four norms to a block, and a window on five layers of each six, which have
// a RoPE of their own.
#include "families/decoder_family.hpp"

namespace tenslet::models {
namespace {

void list_fields(ConfigFields& fields, LlamaConfig& config) {
  fields.refuse_if_set(
      {"final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention"});
  list_activation(fields, "hidden_activation", config.activation);
  fields.flag("attention_bias", config.attention_bias);
  std::int64_t scalar =
      config.query_pre_attn_scalar.value_or(config.head_dim.value_or(config.width / config.heads));
  fields.size("query_pre_attn_scalar", scalar);
  config.query_pre_attn_scalar = scalar;
  fields.size("sliding_window", config.window);
  const Json pattern = fields["sliding_window_pattern"];
  list_layer_types(fields, config, [&](std::int64_t layer) {
    return (layer + 1) % (pattern.is_null() ? 6 : pattern.integer(1)) != 0;
  });
  list_rope_by_layer_type(fields, config);
}

void set_block(BlockOptions& block) {
  block.sandwich_norm = true;
  block.qk_norm = true;
  block.norm = Norm::zero_centred_rms;
  block.names = {.mlp_norm = "pre_feedforward_layernorm",
                 .up = block.names.up,
                 .attention_result_norm = "post_attention_layernorm",
                 .mlp_result_norm = "post_feedforward_layernorm"};
}

}  // namespace

DecoderFamily gemma3_family() {
  return {.architecture = "Gemma3ForCausalLM",
          .defaults = {.model_type = "gemma3_text",
                       .vocabulary = 262208,
                       .positions = 131072,
                       .width = 2304,
                       .layers = 26,
                       .heads = 8,
                       .kv_heads = 4,
                       .head_dim = 256,
                       .hidden = 9216,
                       .activation = Activation::gelu_tanh,
                       .tied_head = true,
                       .query_pre_attn_scalar = 256,
                       .window = 4096,
                       .rope = {.theta = 1e6},
                       .sliding_rope = RopeConfig{.theta = 1e4},
                       .start_token = 2,
                       .end_tokens = {1}},
          .list_fields = list_fields,
          .set_block = set_block,
          .scales_embeddings = true};
}

}  // namespace tenslet::models
