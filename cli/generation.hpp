// The options that `generate`, `chat` and `serve` share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/models/answer_text.hpp>
#include <tenslet/models/engine.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "command.hpp"
#include "model_source.hpp"

namespace tenslet::cli {

struct GenerationArguments {
  DecoderSource source;
  std::optional<std::string> system;
  std::optional<std::int64_t> max_tokens;
  models::SamplingOptions sampling;
  std::int64_t seed = -1;
  std::string cache_dtype;

  /// The model's options, then `others`, and then the rest of these but for `max_tokens`.
  std::vector<Option> options(std::vector<Option> others);

  // These throw if a setting is out of range, so call them before the model loads.

  /// A request that lacks only its prompt.
  models::Request request() const;
  models::EngineOptions engine_options() const;
  /// What a conversation starts with: the system prompt, if there is one.
  std::vector<models::ChatMessage> first_messages() const;
};

Option cache_dtype_option(std::string& name);
/// Nothing for an empty name. Throws UsageError for any other but "fp8".
std::optional<DType> cache_dtype_named(const std::string& name);

/// For the assistant's turn in a chat.
models::AnswerText answer_of_turn(const Decoder& decoder);

}  // namespace tenslet::cli
