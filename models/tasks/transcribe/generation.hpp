// What Whisper's generation_config.json says.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tenslet/models/transcriber.hpp>

#include "tasks/transcribe/rules.hpp"

namespace tenslet::models {

/// A head of the decoder's cross-attention that follows the speech as it goes.
struct AlignmentHead {
  std::int64_t layer = 0;
  std::int64_t head = 0;
};

/// `probability` is that of there being speech, and of its being in this language.
struct LanguageGuess {
  std::string code;
  double probability = 0;

  /// Words made up for music come with a language too, but with a lower probability.
  bool is_likely() const { return probability > 0.5; }
};

/// The earlier guess if it was likely, or else the likelier of the two.
LanguageGuess surer_of(const std::optional<LanguageGuess>& earlier, const LanguageGuess& later);

struct GenerationConfig {
  struct Prompt {
    std::optional<std::string> language;
    std::optional<SpeechTask> task;
  };

  TokenRules rules;
  std::int32_t start = 0;
  /// Tokens by their languages' codes. A model for English alone has neither these nor tasks.
  std::map<std::string, std::int32_t> languages;
  std::map<SpeechTask, std::int32_t> tasks;
  /// What applies unless the caller says otherwise.
  Prompt defaults;
  /// What the older `forced_decoder_ids` says. As in transformers, it applies only if neither the
  /// caller nor `defaults` names a language or a task.
  Prompt forced;
  /// The most tokens after the prompt.
  std::int64_t max_tokens = 0;
  /// A window holds no speech if the model thinks so with this probability, and its tokens' mean
  /// log probability is also under the second threshold, or under -1 if there is none.
  double no_speech_threshold = 0.6;
  std::optional<double> log_probability_threshold;
  /// How well zlib may compress a window's tokens.
  std::optional<double> compression_ratio_threshold;
  /// How many bytes stand for a token in that.
  int token_bytes = 2;
  /// For word timestamps. If `alignment_fault` is not empty, it says why there can be none.
  std::vector<AlignmentHead> alignment_heads;
  std::int64_t median_filter_width = 7;
  std::string alignment_fault;

  std::int32_t no_speech() const { return rules.no_timestamps - 1; }

  /// By the compression ratio if there is a threshold for it, or else by `rules.is_repetitive`.
  bool is_too_repetitive(std::span<const std::int32_t> tokens) const;

  /// With the defaults filled in, and the language as its code. Throws ArgumentError if the model
  /// lacks the language, the task or alignment heads.
  TranscribeOptions resolve(TranscribeOptions options) const;

  std::vector<std::int32_t> prompt(const std::string& language, std::optional<SpeechTask> task,
                                   bool timestamps) const;

  static GenerationConfig read(const Checkpoint& checkpoint, const WhisperConfig& model);
};

}  // namespace tenslet::models
