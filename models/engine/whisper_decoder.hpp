// Whisper's network in the pieces that decoding takes it in. None applies dropout.
#pragma once

#include <cstdint>
#include <span>

#include <tenslet/models/whisper.hpp>

#include "engine/decoder_model.hpp"

namespace tenslet::models {

class WhisperPasses {
 public:
  using HiddenStates = decltype(DecoderModel::hidden_states);

  explicit WhisperPasses(const Whisper& model);

  const WhisperConfig& config() const { return model_.config(); }
  /// Of the decoder.
  std::int64_t layers() const { return layers_; }

  Tensor encode(const Tensor& features) const;
  /// One layer's keys and values of the encoder's states, side by side.
  Tensor cross_kv(const Tensor& audio, std::int64_t layer) const;
  /// The last block's result, before its norm.
  Tensor decode(const Tensor& ids, BlockContext context,
                std::span<const Tensor> cross_kv = {}) const;
  Tensor logits(const Tensor& hidden) const { return model_.logits(hidden); }

  /// For the engine. The result refers to this, which must outlive it.
  DecoderModel decoder_model(HiddenStates hidden_states) const;

 private:
  Whisper model_;
  std::int64_t layers_;
};

}  // namespace tenslet::models
