#pragma once

#include <cstdint>
#include <optional>
#include <string>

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
  /// "bert", "roberta", "xlm-roberta", "distilbert" or "mpnet". The last two have no token types.
  std::string model_type = "bert";
  /// Only for RoBERTa, XLM-RoBERTa and MPNet, whose positions start after this id.
  std::int32_t pad_token = 1;
  /// In training mode, of a head's input. By default it is `hidden_dropout`.
  std::optional<double> classifier_dropout{};

  /// Reads config.json, with the defaults of the family that it names. Throws FileError, or an
  /// UnsupportedError that names the setting.
  static BertConfig read(const Checkpoint& checkpoint);
};

/// The encoder of any of those families, without a head. Children: words, positions, norm,
/// blocks.N, and token_types or MPNet's relative_bias if the family has them.
class TENSLET_API Bert : public TextEncoder {
 public:
  /// Throws ArgumentError if a setting is out of range, or is not one that the family has.
  explicit Bert(const BertConfig& config, const nn::Init& init = {});

  /// Loads the encoder of a BertModel, or of any BertFor... model, in evaluation mode. It is saved
  /// as a BertModel. Throws as BertConfig::read and `load_weights` do. float8_e4m3 is as
  /// `LoadOptions` says.
  static Bert load(const Checkpoint& checkpoint, DType dtype = float32,
                   Device device = default_device());

  const BertConfig& config() const { return config_; }

  Spec spec() const override;
  Tensor encode(const EncoderInput& input) const override;
  HeadLayout head_layout(bool per_token) const override;

 private:
  BertConfig config_;
  nn::Child<> words_;
  nn::Child<nn::Embedding> positions_;
  nn::Child<nn::Embedding> token_types_;
  nn::Child<> relative_bias_;
  nn::Child<> norm_;
  nn::Child<nn::ModuleList> blocks_;
};

}  // namespace tenslet::models
