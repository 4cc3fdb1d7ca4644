// Whisper's network. To turn recordings into text, see transcriber.hpp.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include <tenslet/convolution_layers.hpp>
#include <tenslet/export.hpp>
#include <tenslet/models/model.hpp>
#include <tenslet/models/transformer.hpp>

namespace tenslet::models {

/// Whisper's features: the logarithm of the power in mel bands, a hundred times a second.
class TENSLET_API LogMel {
 public:
  static constexpr std::int64_t sample_rate = 16'000;
  /// The samples from one frame to the next.
  static constexpr std::int64_t hop = 160;

  /// Throws ArgumentError unless there are 1 to 1024 bands.
  explicit LogMel(std::int64_t bands = 80, Device device = default_device());

  /// Float samples [count] or [batch, count], at least 400 and within about -1 to 1, give float32
  /// [bands, count / hop] or a batch of them. Each clip is floored 80 dB under its own peak.
  Tensor operator()(const Tensor& samples) const;

 private:
  /// [taps, cosines and sines], and [cosines and sines, bands].
  Tensor waves_;
  Tensor filters_;
};

/// The defaults are those of whisper-tiny, as they are in transformers.
struct TENSLET_API WhisperConfig {
  struct Stack {
    std::int64_t positions = 0;
    std::int64_t layers = 4;
    std::int64_t heads = 6;
    std::int64_t hidden = 1536;
    double layerdrop = 0;
  };

  std::int64_t vocabulary = 51865;
  std::int64_t mel_bands = 80;
  std::int64_t width = 384;
  Stack encoder{.positions = 1500};
  Stack decoder{.positions = 448};
  Approximate gelu = Approximate::none;
  /// In training mode: of the embeddings and each sublayer's result, of attention's weights, and of
  /// the MLP's hidden layer.
  double dropout = 0;
  double attention_dropout = 0;
  double activation_dropout = 0;
  /// This and a stack's `layerdrop` are not implemented, so with either, training mode throws.
  bool spec_augment = false;

  /// What the model encodes at once: 30 seconds.
  std::int64_t window_frames() const { return 2 * encoder.positions; }
  std::int64_t window_samples() const { return window_frames() * LogMel::hop; }

  /// Reads config.json, and checks preprocessor_config.json against it. Throws FileError, or an
  /// UnsupportedError that names the setting.
  static WhisperConfig read(const Checkpoint& checkpoint);
};

/// The encoder, the decoder, and the head that is tied to its embedding.
class TENSLET_API Whisper : public Network {
 public:
  explicit Whisper(const WhisperConfig& config, const nn::Init& init = {});

  /// Gives a model in evaluation mode. Throws as WhisperConfig::read and `load_weights` do.
  static Whisper load(const Checkpoint& checkpoint, DType dtype = float32,
                      Device device = default_device());

  /// `features` [batch, mel_bands, window_frames] of any float dtype give [batch, positions,
  /// width].
  Tensor encode(const Tensor& features) const;
  /// With integer `ids` [batch, length], the logits of each next token, [batch, length,
  /// vocabulary].
  Tensor operator()(const Tensor& features, const Tensor& ids) const;

  const WhisperConfig& config() const { return config_; }

  /// Writes the text of one window, with a KV cache of the audio and of the tokens so far. It
  /// shares the model's parameters, and never applies dropout.
  class TENSLET_API Decoder {
   public:
    explicit Decoder(const Whisper& model);

    /// Encodes `features` [mel_bands, window_frames] in one compiled call, and forgets all tokens.
    void listen(const Tensor& features);

    /// Appends tokens, and returns the float32 logits [vocabulary] of the one after them. It
    /// replays a compiled step. Throws ArgumentError before `listen`, if there are none, if
    /// one is not in the vocabulary, or if the text would pass the decoder's positions.
    Tensor feed(std::span<const std::int32_t> tokens);

    std::int64_t length() const;
    /// Forgets all but the first tokens.
    void rewind(std::int64_t length = 0);

   private:
    struct State;

    std::shared_ptr<State> state_;
  };

 private:
  friend class WhisperPasses;

  Tensor run_encoder(const Tensor& features, const BlockContext& context) const;
  /// The last block's result, before its norm.
  Tensor decode(const Tensor& ids, const BlockContext& context,
                std::span<const Tensor> cross_kv = {}) const;
  Tensor logits(const Tensor& hidden) const;

  WhisperConfig config_;
  nn::Child<> first_filters_;
  nn::Child<> second_filters_;
  nn::Child<nn::Embedding> audio_positions_;
  nn::Child<> encoder_norm_;
  nn::Child<nn::Embedding> words_;
  nn::Child<nn::Embedding> text_positions_;
  nn::Child<> decoder_norm_;
  nn::Child<nn::ModuleList> encoder_blocks_;
  nn::Child<nn::ModuleList> decoder_blocks_;
};

}  // namespace tenslet::models
