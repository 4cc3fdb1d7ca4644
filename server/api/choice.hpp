// One answer, from the engine's tokens to what a client is told.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/answer_text.hpp>
#include <tenslet/models/engine.hpp>
#include <tenslet/models/tool_calls.hpp>

#include "api/completion_request.hpp"

namespace tenslet::server {

struct ScoredToken {
  models::Token token;
  /// Where it starts in the answer's text, in characters.
  std::int64_t offset = 0;
};

/// A stretch of an answer, or all of it.
struct Delta {
  bool is_first = false;
  std::string text{};
  std::vector<models::ToolCall> calls{};
  /// How many calls came before these.
  std::int64_t earlier_calls = 0;
  /// Only if log-probabilities were asked for.
  std::vector<ScoredToken> tokens{};
  /// As OpenAI spells it. Empty until the end.
  std::string_view finish_reason{};
};

class Choice {
 public:
  /// All three must outlive it.
  Choice(const CompletionRequest& request, const Prompt& prompt, const Generator& generator);

  /// A stop string may end it. Text that may be the start of one, or of a call, is held back.
  void push(models::Token token);
  void finish(models::FinishReason reason);
  /// What is new since the last call.
  Delta take();

  bool has_ended() const { return has_ended_; }
  std::int64_t token_count() const { return std::ssize(text_.tokens()); }

 private:
  /// Gives whether it found a stop string.
  bool add_text(std::string_view text);
  void release(std::size_t held_bytes);
  void add_parts(models::ToolCallParser::Parts parts);
  void end(models::FinishReason reason);

  const CompletionRequest& request_;
  const std::vector<std::int32_t>& end_tokens_;
  models::AnswerText text_;
  std::optional<models::ToolCallParser> parser_;
  std::string held_;
  std::int64_t characters_ = 0;
  bool has_ended_ = false;
  Delta delta_;
};

}  // namespace tenslet::server
