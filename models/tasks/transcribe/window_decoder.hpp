// What a Transcriber holds, and the decoding of one window.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include <tenslet/models/tokenizer.hpp>
#include <tenslet/models/transcriber.hpp>

#include "engine/scheduler.hpp"
#include "tasks/transcribe/generation.hpp"

namespace tenslet::models {

struct [[gnu::visibility("hidden")]] Transcriber::Shared {
  Shared(nn::Module & transcriber, const Checkpoint& checkpoint, DType dtype, Device place);

  /// All that decodes one window at a time.
  struct Decoder {
    Decoder(const Whisper& model, const TokenRules& rules);

    /// Encodes the window, and gives the logits that tell its language.
    Whisper::Decoder network;
    Watched<bool> timestamps{true};
    Scheduler scheduler;

   private:
    DecoderModel with_rules(const TokenRules& rules, std::int64_t vocabulary) const;
  };
  /// Of one, so that giving it back takes no memory.
  using Borrowed = std::list<Decoder>;

  /// An idle decoder or a new one. If the model has been replaced, cast or moved, it first drops
  /// all that was made for it.
  Borrowed borrow_decoder();

  // The weights come last, so that a model that is refused is not downloaded first.
  GenerationConfig generation;
  Tokenizer tokenizer;
  nn::Child<Whisper> model;
  nn::Module owner;

  /// What the members below were made for.
  std::shared_ptr<nn::Module> prepared;
  DType prepared_dtype = float32;
  Device device;
  std::function<Tensor(const Tensor&)> features;

  /// Decoders between two windows, whose compiled plans serve the next recording too.
  std::mutex mutex;
  std::list<Decoder> idle;
};

/// `probability` is that of there being speech, and of its being in this language.
struct LanguageGuess {
  std::string code;
  double probability = 0;
};

/// Encodes one window, and decodes its text with a decoder that it borrows.
class Transcriber::WindowDecoder {
 public:
  /// `options` are resolved. If they name no language, it is the surer of this window's guess and
  /// the `earlier` one.
  WindowDecoder(Shared& shared, std::span<const float> samples, const TranscribeOptions& options,
                const std::optional<LanguageGuess>& earlier = {});
  WindowDecoder(const WindowDecoder&) = delete;
  WindowDecoder& operator=(const WindowDecoder&) = delete;
  ~WindowDecoder();

  const LanguageGuess& language() const { return language_; }
  const std::vector<std::int32_t>& prompt() const { return prompt_; }

  /// The likeliest token at each step after the prompt.
  std::vector<std::int32_t> decode_greedily() { return decode(0, false).tokens; }
  /// The same, with temperature fallback if the text repeats itself, and nothing if no one speaks.
  std::optional<std::vector<std::int32_t>> decode_with_fallback();

 private:
  struct Hypothesis {
    std::vector<std::int32_t> tokens;
    /// Whether it was scored, and its mean log probability is under the threshold.
    bool has_low_confidence = false;
  };

  /// Encodes the window, and gives the logits after the start token.
  std::vector<float> listen(std::span<const float> samples);
  /// Scoring costs an exponential for each logit, so it is done only where it can matter.
  Hypothesis decode(double temperature, bool scored);

  Shared& shared_;
  Shared::Borrowed borrowed_;
  Shared::Decoder& decoder_;
  LanguageGuess language_;
  std::vector<std::int32_t> prompt_;
  bool may_be_silent_ = false;
};

/// Throws ArgumentError if a sample is not finite. The first has the number `first`.
void require_finite(std::span<const float> samples, std::int64_t first);

}  // namespace tenslet::models
