#include "api/choice.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tenslet::server {
namespace {

/// The length of the longest end of `text` with which `stop` starts.
std::size_t overlap(std::string_view text, std::string_view stop) {
  std::size_t length = std::min(text.size(), stop.size());
  while (!text.ends_with(stop.substr(0, length))) --length;
  return length;
}

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

}  // namespace

Choice::Choice(const CompletionRequest& request, const Prompt& prompt, const Generator& generator)
    : request_(request),
      end_tokens_(generator.spec().end_tokens),
      text_(request.is_chat ? models::AnswerText::of_turn(generator.tokenizer(), end_tokens_)
                            : models::AnswerText::after(generator.tokenizer(), prompt.tokens)),
      delta_{.is_first = true, .text = prompt.echo} {
  if (!request.tools.empty()) parser_.emplace(*generator.tool_format(), request.tools);
}

void Choice::push(models::Token token) {
  const models::Request& settings = request_.settings;
  const bool is_end = !settings.ignore_end_tokens && std::ranges::count(end_tokens_, token.id) > 0;
  const std::string piece = text_.push(token.id);
  if (settings.logprobs && !is_end) delta_.tokens.push_back({std::move(token), characters_});
  characters_ += std::ranges::count_if(piece, starts_character);
  if (add_text(piece)) end(models::FinishReason::stop);
}

void Choice::finish(models::FinishReason reason) {
  end(add_text(text_.finish()) ? models::FinishReason::stop : reason);
}

Delta Choice::take() {
  return std::exchange(delta_, {.earlier_calls = delta_.earlier_calls + std::ssize(delta_.calls)});
}

bool Choice::add_text(std::string_view text) {
  held_ += text;
  std::size_t first_stop = held_.npos;
  std::size_t undecided = 0;
  for (const std::string& stop : request_.stop) {
    first_stop = std::min(first_stop, held_.find(stop));
    undecided = std::max(undecided, overlap(held_, stop));
  }
  if (first_stop != held_.npos) {
    held_.resize(first_stop);
    return true;
  }
  release(held_.size() - undecided);
  return false;
}

void Choice::release(std::size_t held_bytes) {
  const std::string_view text = std::string_view(held_).substr(0, held_bytes);
  if (parser_) {
    add_parts(parser_->push(text));
  } else {
    delta_.text += text;
  }
  held_.erase(0, held_bytes);
}

void Choice::add_parts(models::ToolCallParser::Parts parts) {
  delta_.text += parts.text;
  std::ranges::move(parts.calls, std::back_inserter(delta_.calls));
}

void Choice::end(models::FinishReason reason) {
  release(held_.size());
  if (parser_) add_parts(parser_->finish());
  has_ended_ = true;
  if (reason == models::FinishReason::length) {
    delta_.finish_reason = "length";
  } else {
    delta_.finish_reason =
        delta_.earlier_calls > 0 || !delta_.calls.empty() ? "tool_calls" : "stop";
  }
}

}  // namespace tenslet::server
