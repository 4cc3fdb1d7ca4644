#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/nn.hpp>

namespace tenslet::models {

/// The defaults are those of the 124M model, as they are in transformers.
struct TENSLET_API Gpt2Config {
  std::int64_t vocabulary = 50257;
  std::int64_t positions = 1024;
  std::int64_t width = 768;
  std::int64_t layers = 12;
  std::int64_t heads = 12;
  /// Four times the width, if not given.
  std::optional<std::int64_t> hidden{};
  Approximate gelu = Approximate::tanh;
  float eps = 1e-5F;
  /// In training mode.
  double embedding_dropout = 0.1;
  double attention_dropout = 0.1;
  double residual_dropout = 0.1;
  /// The token that an empty prompt stands for, and those that end a text.
  std::optional<std::int32_t> start_token{};
  std::vector<std::int32_t> end_tokens{};

  /// Reads config.json, and the tokens of generation_config.json. Throws FileError, or an
  /// UnsupportedError that names the setting.
  static Gpt2Config read(const Checkpoint& checkpoint);
};

/// GPT-2 with its head, which is tied to the embedding. Parameters have the names and shapes of
/// transformers' GPT2Model, so those of its linear layers are [in, out].
class TENSLET_API Gpt2 : public nn::Module {
 public:
  explicit Gpt2(const Gpt2Config& config, const nn::Init& init = {});

  /// Gives a model in evaluation mode. Throws as Gpt2Config::read does, and a FileError that lists
  /// every missing, unknown and misshapen weight. With float8_e4m3 the blocks' linear layers are
  /// converted as by `to_fp8`, and the rest is bfloat16 on CUDA and float32 elsewhere.
  static Gpt2 load(const Checkpoint& checkpoint, DType dtype = float32,
                   Device device = default_device());

  /// Integer `ids` [batch, length] give the logits of each next token, [batch, length, vocabulary].
  Tensor operator()(const Tensor& ids) const;

  const Gpt2Config& config() const { return config_; }

  /// Continues one text, keeping the keys and values of its tokens so far. It shares the model's
  /// parameters, and never applies dropout.
  class TENSLET_API Decoder {
   public:
    explicit Decoder(const Gpt2& model);

    /// Appends tokens, and returns the float32 logits [vocabulary] of the one after them. A single
    /// token replays a compiled step. Throws ArgumentError if there are none, if one is not in the
    /// vocabulary, or if the text would pass the model's positions.
    Tensor feed(std::span<const std::int32_t> tokens);

    std::int64_t length() const;
    /// Forgets all but the first tokens.
    void rewind(std::int64_t length = 0);

   private:
    struct State;
    std::shared_ptr<State> state_;
  };

 private:
  /// From a layer's number and its queries, keys and values side by side, to its merged heads.
  using Attend = std::function<Tensor(std::int64_t layer, const Tensor& packed)>;

  struct Block {
    nn::LayerNorm attention_norm;
    nn::Projection packed;
    nn::Projection out;
    nn::LayerNorm network_norm;
    nn::Projection up;
    nn::Projection down;
  };

  /// From embeddings to the last hidden states, before their norm.
  Tensor transform(Tensor x, const Attend& attend, double residual_dropout) const;
  Tensor logits(const Tensor& hidden) const;

  Gpt2Config config_;
  Tensor words_;
  Tensor positions_;
  std::vector<Block> blocks_;
  nn::LayerNorm norm_;
};

struct SamplingOptions {
  /// Zero takes the likeliest token.
  double temperature = 1;
  /// Keeps that many of the likeliest tokens, or with zero all of them.
  std::int64_t top_k = 50;
  /// Of those, keeps the fewest whose probabilities add up to this.
  double top_p = 1;
  std::uint64_t seed = 0;
};

/// Picks tokens on the host. One seed and the same logits give the same tokens on any machine.
class TENSLET_API Sampler {
 public:
  /// Throws ArgumentError if a setting is out of range.
  explicit Sampler(const SamplingOptions& options = {});

  /// Throws Error if a logit is NaN, or the largest is not finite.
  std::int32_t operator()(std::span<const float> logits);

 private:
  SamplingOptions options_;
  std::uint64_t draws_ = 0;
};

/// Continues `prompt` by up to `max_tokens`, and returns the new tokens. It stops after an end
/// token, or when `on_token`, which sees each as it comes, returns false. Throws ArgumentError at
/// once if they might not all fit the model's positions.
TENSLET_API std::vector<std::int32_t> generate(
    const Gpt2& model, std::span<const std::int32_t> prompt, std::int64_t max_tokens,
    const SamplingOptions& sampling = {}, const std::function<bool(std::int32_t)>& on_token = {});

}  // namespace tenslet::models
