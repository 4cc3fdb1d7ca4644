// What `generate` and `chat` share: their options, and the streaming of one answer.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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

/// Makes a model's tokens into text as they come, holding back the bytes of a character until it is
/// whole.
class AnswerText {
 public:
  /// For the assistant's turn in a chat, whose end token is no part of its text.
  static AnswerText of_turn(const Decoder& decoder);
  /// For what follows `prompt`, on which the spelling of the first tokens may depend.
  static AnswerText after(const Decoder& decoder, std::span<const std::int32_t> prompt);

  /// Both give the text that is new.
  std::string push(std::int32_t token);
  std::string finish();

  const std::vector<std::int32_t>& tokens() const { return tokens_; }
  const std::string& text() const { return text_; }

 private:
  explicit AnswerText(const models::Tokenizer& tokenizer) : stream_(tokenizer) {}

  std::string append(std::string_view piece);

  models::Tokenizer::Stream stream_;
  std::vector<std::int32_t> silent_tokens_;
  /// The end of the prompt, which the stream has yet to give.
  std::string held_prompt_;
  std::vector<std::int32_t> tokens_;
  std::string text_;
};

}  // namespace tenslet::cli
