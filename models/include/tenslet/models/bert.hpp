#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/nn.hpp>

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

  /// Reads config.json. Throws FileError, or an UnsupportedError that names the setting.
  static BertConfig read(const Checkpoint& checkpoint);
};

/// BERT's encoder, without a head. Children: words, positions, token_types, norm and blocks.N.
class TENSLET_API Bert : public nn::Module {
 public:
  explicit Bert(const BertConfig& config, const nn::Init& init = {});

  /// Loads the encoder of a BertModel, or of any BertFor... model. Throws as BertConfig::read does,
  /// and a FileError that lists every missing, unknown and misshapen weight. With float8_e4m3 the
  /// linear layers are converted as by `to_fp8`, and the rest is bfloat16 on CUDA and float32
  /// elsewhere.
  static Bert load(const Checkpoint& checkpoint, DType dtype = float32,
                   Device device = default_device());

  /// Integer `ids` [batch, length] give the last hidden states, [batch, length, width]. `keep` is
  /// bool, and false at padding. `token_types` are zero by default. Both have the shape of `ids`.
  Tensor operator()(const Tensor& ids, const std::optional<Tensor>& keep = {},
                    const std::optional<Tensor>& token_types = {}) const;

  const BertConfig& config() const { return config_; }

 private:
  BertConfig config_;
  nn::Embedding words_;
  nn::Embedding positions_;
  nn::Embedding token_types_;
  nn::LayerNorm norm_;
  std::vector<nn::EncoderBlock> blocks_;
};

}  // namespace tenslet::models
