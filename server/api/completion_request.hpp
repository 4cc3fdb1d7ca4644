// What a request to /v1/chat/completions or /v1/completions asks for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/models/engine.hpp>
#include <tenslet/models/tool_calls.hpp>

#include "api/json.hpp"
#include "workers/generator.hpp"

namespace tenslet::server {

struct Prompt {
  std::vector<std::int32_t> tokens;
  /// Goes before each of its answers.
  std::string echo{};
};

struct CompletionRequest {
  /// Both throw HttpError.
  static CompletionRequest of_chat(Field body, Generator& generator);
  static CompletionRequest of_text(Field body, Generator& generator);

  /// One for each choice, in their order.
  std::vector<models::Request> sequences() const;

  bool is_chat = false;
  std::vector<Prompt> prompts{};
  /// The choices for each prompt.
  std::int64_t n = 1;
  /// Without a prompt. Each later choice takes the next seed.
  models::Request settings{};
  std::vector<std::string> stop{};
  /// Those whose calls are to be found in the answer.
  std::vector<models::Tool> tools{};
  bool streams = false;
  bool streams_usage = false;
};

}  // namespace tenslet::server
