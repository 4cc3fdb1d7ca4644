#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/generate.hpp>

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
  GenerationSettings generation{};

  /// Reads config.json and generation_config.json. Throws FileError, or an
  /// UnsupportedError that names the setting.
  static Gpt2Config read(const Checkpoint& checkpoint);
};

/// GPT-2 with its head, which is tied to the embedding. Parameters have the names and shapes of
/// transformers' GPT2Model, so those of its linear layers are [in, out].
class TENSLET_API Gpt2 : public CausalLM {
 public:
  explicit Gpt2(const Gpt2Config& config, const nn::Init& init = {});

  /// As `CausalLM::load`, for this family alone.
  static Gpt2 load(const Checkpoint& checkpoint, DType dtype = float32,
                   Device device = default_device());

  const Gpt2Config& config() const { return config_; }

  Spec spec() const override;
  Tensor hidden_states(const Tensor& ids, const std::optional<KvCache>& cache) const override;
  Tensor training_states(const TrainingRows& rows) const override;
  Tensor logits(const Tensor& hidden) const override;
  std::shared_ptr<CausalLM> share() const override { return std::make_shared<Gpt2>(*this); }

 private:
  Gpt2Config config_;
  nn::Child<nn::Embedding> words_;
  nn::Child<nn::Embedding> positions_;
  nn::Child<> norm_;
  nn::Child<nn::ModuleList> blocks_;
};

}  // namespace tenslet::models
