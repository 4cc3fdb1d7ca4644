#pragma once

#include <cstdint>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/text_encoder.hpp>
#include <tenslet/models/transformer.hpp>

namespace tenslet::models {

/// The defaults are ModernBERT-base's, as they are in transformers.
struct TENSLET_API ModernBertConfig {
  std::int64_t vocabulary = 50368;
  std::int64_t positions = 8192;
  std::int64_t width = 768;
  std::int64_t layers = 22;
  std::int64_t heads = 12;
  std::int64_t hidden = 1152;
  Activation activation = Activation::gelu;
  float eps = 1e-5F;
  bool norm_bias = false;
  bool attention_bias = false;
  bool mlp_bias = false;

  /// In a sliding layer, a token attends to half this many on each side of it.
  std::int64_t window = 128;
  /// Whether each layer slides. If the list is empty, all do but the first of every three.
  std::vector<bool> sliding_layers{};
  /// RoPE's base in the other layers, and in those.
  double rope_theta = 160000;
  double sliding_rope_theta = 10000;

  /// Of a head for classifying.
  bool classifier_pools_by_mean = false;
  bool classifier_bias = false;
  Activation classifier_activation = Activation::gelu;

  /// In training mode.
  double embedding_dropout = 0;
  double attention_dropout = 0;
  double mlp_dropout = 0;
  double classifier_dropout = 0;

  /// Reads config.json. Throws FileError, or an UnsupportedError that names the setting.
  static ModernBertConfig read(const Checkpoint& checkpoint);

  bool is_sliding(std::int64_t layer) const {
    return sliding_layers.empty() ? layer % 3 != 0 : sliding_layers.at(layer);
  }
};

/// ModernBERT's encoder, without a head. Children: words, norm, layers.N and final_norm.
class TENSLET_API ModernBert : public TextEncoder {
 public:
  /// Throws ArgumentError if a setting is out of range.
  explicit ModernBert(const ModernBertConfig& config, const nn::Init& init = {});

  /// As `Bert::load`.
  static ModernBert load(const Checkpoint& checkpoint, DType dtype = float32,
                         Device device = default_device());

  const ModernBertConfig& config() const { return config_; }

  Spec spec() const override { return {config_.vocabulary, config_.positions, config_.width}; }
  Tensor encode(const EncoderInput& input) const override;
  HeadLayout head_layout(bool per_token) const override;

 private:
  ModernBertConfig config_;
  nn::Child<> words_;
  nn::Child<> norm_;
  nn::Child<nn::ModuleList> blocks_;
  nn::Child<> final_norm_;
};

}  // namespace tenslet::models
