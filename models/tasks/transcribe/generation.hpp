// What Whisper's generation_config.json says.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include <tenslet/models/transcriber.hpp>

#include "tasks/transcribe/rules.hpp"

namespace tenslet::models {

struct GenerationConfig {
  TokenRules rules;
  std::int32_t start = 0;
  /// Tokens by their languages' codes. A model for English alone has neither these nor tasks.
  std::map<std::string, std::int32_t> languages;
  std::map<SpeechTask, std::int32_t> tasks;
  /// What applies unless the caller says otherwise.
  std::optional<std::string> language;
  SpeechTask task = SpeechTask::transcribe;
  /// The most tokens after the prompt.
  std::int64_t max_tokens = 0;
  /// A window holds no speech if the model thinks so with this probability, and also doubts its own
  /// text: its tokens' mean log probability is under the second.
  double no_speech_threshold = 0.6;
  double log_probability_threshold = -1;

  std::int32_t no_speech() const { return rules.no_timestamps - 1; }

  /// With the defaults filled in, and the language as its code. Throws ArgumentError if the model
  /// lacks the language or the task.
  TranscribeOptions resolve(TranscribeOptions options) const;

  static GenerationConfig read(const Checkpoint& checkpoint, const WhisperConfig& model);
};

}  // namespace tenslet::models
