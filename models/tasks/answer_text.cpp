#include <algorithm>

#include <tenslet/models/answer_text.hpp>

namespace tenslet::models {

AnswerText AnswerText::of_turn(const Tokenizer& tokenizer,
                               std::span<const std::int32_t> end_tokens) {
  AnswerText answer(tokenizer);
  answer.silent_tokens_.assign(end_tokens.begin(), end_tokens.end());
  return answer;
}

AnswerText AnswerText::after(const Tokenizer& tokenizer, std::span<const std::int32_t> prompt) {
  AnswerText answer(tokenizer);
  std::size_t given = 0;
  for (const std::int32_t token : prompt) given += answer.stream_.push(token).size();
  answer.held_prompt_ = tokenizer.decode(prompt).erase(0, given);
  return answer;
}

std::string AnswerText::push(std::int32_t token) {
  tokens_.push_back(token);
  return std::ranges::count(silent_tokens_, token) > 0 ? "" : append(stream_.push(token));
}

std::string AnswerText::finish() { return append(stream_.finish()); }

std::string AnswerText::append(std::string_view piece) {
  if (piece.empty()) return "";
  if (piece.starts_with(held_prompt_)) piece.remove_prefix(held_prompt_.size());
  held_prompt_.clear();
  text_ += piece;
  return std::string(piece);
}

}  // namespace tenslet::models
