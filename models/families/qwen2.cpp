// Qwen2 and Qwen2.5: biases on the queries, keys and values, and a window on the later layers.
#include "families/decoder_family.hpp"

namespace tenslet::models {
namespace {

void list_fields(ConfigFields& fields, LlamaConfig& config) {
  list_activation(fields, "hidden_act", config.activation);
  list_qwen_window(fields, config);
  list_rope(fields, config);
}

}  // namespace

void list_qwen_window(ConfigFields& fields, LlamaConfig& config) {
  bool has_window = !fields.has_file() && config.window;
  fields.flag("use_sliding_window", has_window);
  fields.size("sliding_window", config.window);
  if (!has_window) config.window.reset();
  const Json full_layers = fields["max_window_layers"];
  const std::int64_t first = full_layers.is_null() ? 28 : full_layers.integer(0);
  list_layer_types(fields, config, [&](std::int64_t layer) { return layer >= first; });
}

DecoderFamily qwen2_family() {
  return {.architecture = "Qwen2ForCausalLM",
          .defaults = {.model_type = "qwen2",
                       .vocabulary = 151936,
                       .positions = 32768,
                       .kv_heads = 32,
                       .hidden = 22016,
                       .window = 4096},
          .list_fields = list_fields,
          .set_block = [](BlockOptions& block) { block.qkv_bias = true; }};
}

}  // namespace tenslet::models
