#include "gguf/architecture.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace tenslet::models::gguf {
namespace {

constexpr std::array<Architecture, 6> known{{
    {"llama", "llama", "LlamaForCausalLM"},
    {"llama", "mistral", "MistralForCausalLM"},
    {"qwen2", "qwen2", "Qwen2ForCausalLM"},
    {"qwen3", "qwen3", "Qwen3ForCausalLM"},
    {"gemma3", "gemma3_text", "Gemma3ForCausalLM"},
    {"phi3", "phi3", "Phi3ForCausalLM"},
}};

/// A module's two names.
struct Names {
  std::string_view file;
  std::string_view folder;
  /// The only architecture that it is for, if there is one.
  std::string_view only{};
};

constexpr Names layer_start{"blk.", "model.layers."};

/// Those from `first_layer_module` on follow a layer's number. The first that matches applies.
constexpr Names modules[] = {
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"ffn_up", "mlp.gate_up_proj", "phi3"},
    {"ffn_norm", "pre_feedforward_layernorm", "gemma3"},
    {"post_attention_norm", "post_attention_layernorm", "gemma3"},
    {"post_ffw_norm", "post_feedforward_layernorm", "gemma3"},
    {"attn_norm", "input_layernorm"},
    {"attn_qkv", "self_attn.qkv_proj"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_output", "self_attn.o_proj"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
};
constexpr std::size_t first_layer_module = 3;

using Side = std::string_view Names::*;

std::string translate(std::string_view architecture, const std::string& name, Side from, Side to) {
  const std::size_t last_dot = name.rfind('.');
  std::string_view module = std::string_view(name).substr(0, last_dot);
  std::span<const Names> candidates = std::span(modules).first(first_layer_module);
  std::string start;
  if (module.starts_with(layer_start.*from)) {
    module.remove_prefix((layer_start.*from).size());
    const std::string_view number = module.substr(0, module.find('.') + 1);
    module.remove_prefix(number.size());
    start = fmt::format("{}{}", layer_start.*to, number);
    candidates = std::span(modules).subspan(first_layer_module);
  }
  const auto found = std::ranges::find_if(candidates, [&](const Names& names) {
    return names.*from == module && (names.only.empty() || names.only == architecture);
  });
  if (found == candidates.end() || last_dot == std::string::npos) return name;
  return fmt::format("{}{}{}", start, (*found).*to, name.substr(last_dot));
}

/// Transposes the rows of each head, taken as a matrix of `first` by `second` rows.
Tensor transpose_rows(const Tensor& rows, std::int64_t first, std::int64_t second) {
  if (rows.numel() == 0) return rows;
  const std::int64_t heads = rows.size(0) / (first * second);
  return rows.reshape({heads, first, second, -1}).transpose(1, 2).reshape(rows.shape());
}

}  // namespace

std::string Architecture::from_file_name(const std::string& tensor) const {
  return translate(name, tensor, &Names::file, &Names::folder);
}

std::string Architecture::to_file_name(const std::string& tensor) const {
  return translate(name, tensor, &Names::folder, &Names::file);
}

bool Architecture::has_interleaved_rows(std::string_view tensor) const {
  const std::string_view module = tensor.substr(0, tensor.rfind('.'));
  return is_llama() && (module.ends_with(".attn_q") || module.ends_with(".attn_k"));
}

bool Architecture::has_one_added(std::string_view tensor) const {
  return is_gemma() && tensor.ends_with("norm.weight");
}

std::span<const Architecture> architectures() { return known; }

const Architecture& architecture_of(const GgufModel& model) {
  const Json name = model.metadata()["general.architecture"];
  const auto* const found = std::ranges::find(known, name.string(), &Architecture::name);
  if (found == known.end()) name.refuse(" (supported: llama, qwen2, qwen3, gemma3, phi3)");
  // In transformers, a window is all that sets Mistral apart.
  const bool is_mistral =
      found->is_llama() && model.metadata()["llama.attention.sliding_window"].is_set();
  return found[is_mistral ? 1 : 0];
}

std::int64_t head_dim_of(const GgufModel& model) {
  const auto setting = [&](std::string_view key) {
    return model.metadata()[fmt::format("{}.{}", architecture_of(model).name, key)];
  };
  if (const Json stated = setting("attention.key_length"); !stated.is_null()) {
    return stated.integer(1);
  }
  const std::int64_t width = setting("embedding_length").integer(1);
  return width / setting("attention.head_count").integer(1, width);
}

Tensor interleave_rows(const Tensor& rows, std::int64_t head_dim) {
  return transpose_rows(rows, 2, head_dim / 2);
}

Tensor deinterleave_rows(const Tensor& rows, std::int64_t head_dim) {
  return transpose_rows(rows, head_dim / 2, 2);
}

}  // namespace tenslet::models::gguf
