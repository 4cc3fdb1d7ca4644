#include <fmt/format.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/ops.hpp>

#include "gguf/write.hpp"
#include "layers/rope.hpp"

namespace tenslet::models::gguf {
namespace {

class ConfigWriter {
 public:
  ConfigWriter(const Checkpoint& checkpoint, const LlamaConfig& config,
               const Architecture& architecture, GgufMetadata& metadata)
      : checkpoint_(checkpoint),
        config_(config),
        architecture_(architecture),
        metadata_(metadata) {}

  NamedTensors write() && {
    metadata_["general.architecture"] = std::string(architecture_.name);
    write_sizes();
    write_windows();
    write_rope();
    write_sampling();
    const bool is_gemma = architecture_.is_gemma();
    hold(config_.activation == (is_gemma ? Activation::gelu_tanh : Activation::silu),
         is_gemma ? "hidden_activation" : "hidden_act");
    hold(!config_.attention_bias || architecture_.is_llama(), "attention_bias");
    const std::int64_t scalar =
        gemma_query_scalar(config_.layers, config_.width, config_.heads, head_dim_);
    hold(!is_gemma || config_.query_pre_attn_scalar.value_or(head_dim_) == scalar,
         "query_pre_attn_scalar");
    return std::move(tensors_);
  }

 private:
  void hold(bool can, std::string_view setting) const {
    if (can) return;
    fail<UnsupportedError>("{}: GGUF's architecture {} cannot hold its {}", checkpoint_.name(),
                           architecture_.name, setting);
  }

  void set(std::string_view key, GgufValue value) {
    metadata_[fmt::format("{}.{}", architecture_.name, key)] = std::move(value);
  }

  void write_sizes() {
    set("vocab_size", config_.vocabulary);
    set("context_length", config_.positions);
    set("embedding_length", config_.width);
    set("block_count", config_.layers);
    set("feed_forward_length", config_.hidden);
    set("attention.head_count", config_.heads);
    set("attention.head_count_kv", config_.kv_heads.value_or(config_.heads));
    set("attention.key_length", head_dim_);
    set("attention.value_length", head_dim_);
    set("attention.layer_norm_rms_epsilon", double{config_.eps});
  }

  void write_windows() {
    std::int64_t sliding = 0;
    std::int64_t period = 0;
    for (std::int64_t layer = config_.layers - 1; layer >= 0; --layer) {
      sliding += config_.is_sliding(layer) ? 1 : 0;
      if (!config_.is_sliding(layer)) period = layer + 1;
    }
    if (!config_.window || sliding == 0) return;
    hold(!architecture_.name.starts_with("qwen"), "use_sliding_window");
    set("attention.sliding_window", *config_.window);
    if (!architecture_.is_gemma()) return hold(sliding == config_.layers, "layer_types");

    if (period == 0) period = config_.layers + 1;
    for (std::int64_t layer = 0; layer < config_.layers; ++layer) {
      hold(config_.is_sliding(layer) == ((layer + 1) % period != 0), "layer_types");
    }
    if (period != gemma_window_period) set("attention.sliding_window_pattern", period);
    const RopeConfig& local = config_.sliding_rope ? *config_.sliding_rope : config_.rope;
    hold(local.scaling == RopeScaling::none, "rope_parameters for sliding_attention");
    set("rope.freq_base_swa", local.theta);
  }

  void write_rope() {
    const RopeConfig& rope = config_.rope;
    set("rope.freq_base", rope.theta);
    set("rope.dimension_count", 2 * std::ssize(rope_frequencies(rope, head_dim_)));
    if (rope.scaling == RopeScaling::none) return;
    if (rope.scaling == RopeScaling::llama3 || rope.scaling == RopeScaling::longrope) {
      return write_factors(rope);
    }
    const bool is_yarn = rope.scaling == RopeScaling::yarn;
    set("rope.scaling.type", std::string(is_yarn ? "yarn" : "linear"));
    set("rope.scaling.factor", rope.factor);
    if (!is_yarn) return;
    set("rope.scaling.original_context_length", rope.original_positions);
    hold(rope.truncate, "rope_parameters.truncate");
    const RopeConfig usual;
    if (rope.beta_fast != usual.beta_fast) set("rope.scaling.yarn_beta_fast", rope.beta_fast);
    if (rope.beta_slow != usual.beta_slow) set("rope.scaling.yarn_beta_slow", rope.beta_slow);
    if (rope.attention_factor) {
      set("rope.scaling.attn_factor", *rope.attention_factor / yarn_attention_factor(rope.factor));
    }
  }

  void write_factors(const RopeConfig& rope) {
    hold(architecture_.is_llama() || architecture_.is_phi(), "rope_type");
    RopeConfig unscaled = rope;
    unscaled.scaling = RopeScaling::none;
    const auto factors = [&](bool is_long_text) {
      return tensor(rope_frequencies(unscaled, head_dim_), {}, "cpu") /
             tensor(rope_frequencies(rope, head_dim_, is_long_text), {}, "cpu");
    };
    if (attention_factor_of(rope) != 1) set("rope.scaling.attn_factor", attention_factor_of(rope));
    if (architecture_.is_llama() && !depends_on_length(rope)) {
      tensors_[rope_factors_tensor] = factors(false);
      return;
    }
    // llama.cpp looks for Llama's two lists only under this type, and for Phi-3's always.
    if (architecture_.is_llama()) set("rope.scaling.type", std::string("longrope"));
    set("rope.scaling.original_context_length", rope.original_positions);
    tensors_[short_factors_tensor] = factors(false);
    tensors_[long_factors_tensor] = factors(true);
  }

  void write_sampling() {
    const GenerationSettings& settings = config_.generation;
    const auto set_default = [&](std::string_view key, const auto& value) {
      if (value) metadata_[fmt::format("general.sampling.{}", key)] = *value;
    };
    set_default("temp", settings.do_sample == false ? std::optional(0.0) : settings.temperature);
    set_default("top_k", settings.top_k);
    set_default("top_p", settings.top_p);
    set_default("min_p", settings.min_p);
    if (settings.repetition_penalty != 1) {
      set_default("penalty_repeat", std::optional(settings.repetition_penalty));
    }
    hold(settings.no_repeat_ngram_size == 0, "no_repeat_ngram_size");
    hold(settings.min_length == 0 && settings.min_new_tokens == 0, "min_length or min_new_tokens");
    hold(settings.suppress_tokens.empty() && settings.begin_suppress_tokens.empty(),
         "suppress_tokens");
    hold(settings.bad_words_ids.empty(), "bad_words_ids");
    if (!settings.refusal.empty()) throw UnsupportedError(settings.refusal);
  }

  const Checkpoint& checkpoint_;
  const LlamaConfig& config_;
  const Architecture& architecture_;
  GgufMetadata& metadata_;
  const std::int64_t head_dim_ = config_.head_dim.value_or(config_.width / config_.heads);
  NamedTensors tensors_;
};

}  // namespace

NamedTensors write_config(const Checkpoint& checkpoint, const LlamaConfig& config,
                          const Architecture& architecture, GgufMetadata& metadata) {
  return ConfigWriter(checkpoint, config, architecture, metadata).write();
}

}  // namespace tenslet::models::gguf
