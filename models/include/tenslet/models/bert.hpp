#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/models/text_encoder.hpp>

namespace tenslet::models {

/// The defaults are bert-base-uncased's, as they are in transformers.
struct TENSLET_API BertConfig {
  std::int64_t vocabulary = 30522;
  std::int64_t positions = 512;
  std::int64_t token_types = 2;
  std::int64_t width = 768;
  std::int64_t layers = 12;
  std::int64_t heads = 12;
  std::int64_t hidden = 3072;
  Approximate gelu = Approximate::none;
  float eps = 1e-12F;
  /// In training mode: of the embeddings and each sublayer's result, and of attention's weights.
  double hidden_dropout = 0.1;
  double attention_dropout = 0.1;

  /// Reads config.json. Throws FileError, or an UnsupportedError that names the setting.
  static BertConfig read(const Checkpoint& checkpoint);
};

/// BERT's encoder, without a head. Children: words, positions, token_types, norm and blocks.N.
class TENSLET_API Bert : public TextEncoder {
 public:
  explicit Bert(const BertConfig& config, const nn::Init& init = {});

  /// Loads the encoder of a BertModel, or of any BertFor... model, in evaluation mode. It is saved
  /// as a BertModel. Throws as BertConfig::read and `load_weights` do. float8_e4m3 is as
  /// `LoadOptions` says.
  static Bert load(const Checkpoint& checkpoint, DType dtype = float32,
                   Device device = default_device());

  const BertConfig& config() const { return config_; }

  Spec spec() const override { return {config_.vocabulary, config_.positions, config_.width}; }

 private:
  Tensor encode(const Tensor& ids, const std::optional<Tensor>& mask,
                const std::optional<Tensor>& token_types) const override;

  BertConfig config_;
  nn::Child<> words_;
  nn::Child<nn::Embedding> positions_;
  nn::Child<nn::Embedding> token_types_;
  nn::Child<> norm_;
  nn::Child<nn::ModuleList> blocks_;
};

}  // namespace tenslet::models
