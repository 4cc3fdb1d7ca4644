// The device's part of transcription. Each window takes a slot: it is encoded into that, and then
// its text is one of the sequences that the engine decodes together.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <tenslet/compile.hpp>
#include <tenslet/stream.hpp>

#include "engine/cross_kv_cache.hpp"
#include "engine/scheduler.hpp"
#include "engine/whisper_decoder.hpp"
#include "tasks/transcribe/generation.hpp"

namespace tenslet::models {

/// One thread uses it at a time.
class BatchDecoder {
 public:
  /// Samples [batch, window] give the encoder's states.
  using Encoder = std::function<Tensor(const Tensor&)>;

  /// What the model expects after the start token: a language, or that no one speaks.
  struct Detection {
    double no_speech_probability = 0;
    LanguageGuess language;
  };

  /// `slots` is a power of two. It keeps a reference to `config`.
  BatchDecoder(const Whisper& model, Encoder encoder, const GenerationConfig& config,
               std::int64_t slots);
  BatchDecoder(const BatchDecoder&) = delete;
  BatchDecoder& operator=(const BatchDecoder&) = delete;

  /// Of device memory, for each slot.
  static std::int64_t slot_bytes(const Whisper& model);
  std::int64_t slots() const { return std::ssize(sequences_); }

  /// For all the texts from now on.
  void use_timestamps(bool timestamps) const { timestamps_.set(timestamps); }

  /// Queues the encoder for these windows, one for each of `slots`, and does not wait for it.
  void encode(std::span<const std::span<const float>> windows, std::span<const std::int32_t> slots);
  /// Waits for the windows that were queued since the last call, and gives theirs in that order.
  std::vector<Detection> detections();

  /// Starts a text for the window in that slot, whose last text has ended.
  void start(std::int32_t slot, const std::vector<std::int32_t>& prompt, double temperature,
             bool scored);
  /// Gives each text one more token.
  void step() { scheduler_.step(); }
  const Sequence& sequence(std::int32_t slot) const { return *sequences_[slot]; }
  void cancel(std::int32_t slot) { scheduler_.cancel(*sequences_[slot]); }

  /// In the first `length` samples of that slot's window: where each token of `text` starts, and
  /// where the last one ends. It waits for the device.
  std::vector<std::int64_t> align(std::int32_t slot, std::vector<std::int32_t> prompt,
                                  std::span<const std::int32_t> text, std::int64_t length);

 private:
  DecoderModel decoder_model();
  void load_rows(std::span<const Sequence* const> rows) const;

  // These are traced.
  Tensor fill_slots(const Tensor& audio, const Tensor& slots) const;
  Tensor score_alignment(const Tensor& integers) const;

  WhisperPasses model_;
  const GenerationConfig& config_;
  Device device_;
  Encoder encoder_;
  std::vector<std::shared_ptr<Sequence>> sequences_;
  Watched<bool> timestamps_{true};
  TokenFilter filter_;
  Scheduler scheduler_;
  CrossKvCache cross_kv_;
  /// The tokens for no speech and for each language.
  Tensor detected_tokens_;
  std::function<Tensor(const Tensor&, const Tensor&)> fill_slots_;
  std::function<Tensor(const Tensor&)> score_alignment_;

  /// Samples go up on a stream of their own, while the encoder runs on the batch before.
  Stream uploads_;
  std::vector<float> padded_;
  /// For each queued batch, the log probabilities [windows, detected tokens].
  std::vector<Tensor> queued_;
};

/// The tokens after its prompt.
inline std::span<const std::int32_t> generated_by(const Sequence& sequence) {
  return std::span(sequence.tokens).subspan(sequence.prompt_length);
}

}  // namespace tenslet::models
