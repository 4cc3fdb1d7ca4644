// Llama, and the families that differ from it in a few settings.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/generate.hpp>
#include <tenslet/models/text_encoder.hpp>

namespace tenslet::models {

/// How RoPE's frequencies are changed, for a longer context than the model first had.
enum class RopeScaling : std::uint8_t { none, linear, llama3, yarn, longrope };

/// What transformers calls `rope_parameters`.
struct RopeConfig {
  double theta = 10000;
  /// The share of each head that is turned.
  double partial_rotary_factor = 1;
  RopeScaling scaling = RopeScaling::none;
  double factor = 1;
  /// For llama3, yarn and longrope: the context before it was lengthened.
  std::int64_t original_positions = 0;
  /// For llama3.
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  /// For yarn.
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  /// For yarn and longrope: multiplies cos and sin. By default it follows from `factor`.
  std::optional<double> attention_factor{};
  /// For longrope: what each frequency is divided by, in a text within `original_positions` and in
  /// a longer one.
  std::vector<double> short_factor{};
  std::vector<double> long_factor{};
};

/// The defaults are those of transformers' LlamaConfig.
struct TENSLET_API LlamaConfig {
  /// "llama", "mistral", "qwen2", "qwen3", "gemma3_text" or "phi3". It decides what config.json
  /// does not say, such as Qwen2's biases and Gemma's norms.
  std::string model_type = "llama";
  std::int64_t vocabulary = 32000;
  std::int64_t positions = 2048;
  std::int64_t width = 4096;
  std::int64_t layers = 32;
  std::int64_t heads = 32;
  /// By default `heads`, and `width / heads`.
  std::optional<std::int64_t> kv_heads{};
  std::optional<std::int64_t> head_dim{};
  std::int64_t hidden = 11008;
  Activation activation = Activation::silu;
  float eps = 1e-6F;
  bool tied_head = false;
  bool attention_bias = false;
  bool mlp_bias = false;
  /// Attention's scores are divided by its square root. By default it is the size of a head.
  std::optional<std::int64_t> query_pre_attn_scalar{};

  /// A sliding window, and whether each layer has it. If the list is empty, all do.
  std::optional<std::int64_t> window{};
  std::vector<bool> sliding_layers{};
  RopeConfig rope{};
  /// For the layers that have the window, if theirs differs.
  std::optional<RopeConfig> sliding_rope{};

  /// In training mode.
  double attention_dropout = 0;
  double residual_dropout = 0;
  /// The token that an empty prompt stands for, and those that end a text.
  std::optional<std::int32_t> start_token{};
  std::vector<std::int32_t> end_tokens{};
  /// Only saved, since transformers' default may lie outside the vocabulary.
  std::optional<std::int32_t> pad_token{};
  GenerationSettings generation{};

  /// Reads config.json and generation_config.json, with the defaults of the family that they name.
  /// Throws FileError, or an UnsupportedError that names the setting.
  static LlamaConfig read(const Checkpoint& checkpoint);

  bool is_sliding(std::int64_t layer) const {
    return window && (sliding_layers.empty() || sliding_layers.at(layer));
  }
};

/// A decoder of any of those families, with its head. Its children are embed_tokens, layers, norm
/// and, unless it is tied, lm_head. A block packs three products as self_attn.qkv_proj, and two as
/// mlp.gate_up_proj.
class TENSLET_API Llama : public CausalLM {
 public:
  /// Throws ArgumentError if a setting is out of range, or is not one that the family has.
  explicit Llama(const LlamaConfig& config, const nn::Init& init = {});

  /// As `CausalLM::load`, for these families alone.
  static Llama load(const Checkpoint& checkpoint, const LoadOptions& options = {});

  const LlamaConfig& config() const { return config_; }

  Spec spec() const override;
  /// Gemma's are float32 if the model is float16, which they would overflow.
  Tensor hidden_states(const Tensor& ids, const std::optional<KvCache>& cache) const override;
  Tensor training_states(const TrainingRows& rows) const override;
  Tensor logits(const Tensor& hidden) const override;
  std::shared_ptr<CausalLM> share() const override { return std::make_shared<Llama>(*this); }

  /// For embedding: the states after the final norm, as a TextEncoder gives them. Texts that are
  /// given `positions` must lie within longrope's original context.
  Tensor encode(const EncoderInput& input) const;

 private:
  /// `positions` are [length], or have the shape of `ids`.
  Tensor run_layers(const Tensor& ids, const Tensor& positions, const Tensor& text_lengths,
                    BlockContext context) const;

  LlamaConfig config_;
  nn::Child<nn::Embedding> words_;
  nn::Child<nn::ModuleList> blocks_;
  nn::Child<> norm_;
  nn::Child<> head_;
};

}  // namespace tenslet::models
