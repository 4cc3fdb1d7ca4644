#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/tokenizer.hpp>

namespace tenslet::models {

/// Makes a model's tokens into text as they come, holding back the bytes of a character until it is
/// whole.
class TENSLET_API AnswerText {
 public:
  /// For the assistant's turn in a chat, whose end token is no part of its text.
  static AnswerText of_turn(const Tokenizer& tokenizer, std::span<const std::int32_t> end_tokens);
  /// For what follows `prompt`, on which the spelling of the first tokens may depend.
  static AnswerText after(const Tokenizer& tokenizer, std::span<const std::int32_t> prompt);

  /// Both give the text that is new.
  std::string push(std::int32_t token);
  std::string finish();

  const std::vector<std::int32_t>& tokens() const { return tokens_; }
  const std::string& text() const { return text_; }

 private:
  explicit AnswerText(const Tokenizer& tokenizer) : stream_(tokenizer) {}

  std::string append(std::string_view piece);

  Tokenizer::Stream stream_;
  std::vector<std::int32_t> silent_tokens_;
  /// The end of the prompt, which the stream has yet to give.
  std::string held_prompt_;
  std::vector<std::int32_t> tokens_;
  std::string text_;
};

}  // namespace tenslet::models
