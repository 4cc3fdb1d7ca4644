#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <tenslet/models/grammar.hpp>
#include <tenslet/models/tool_calls.hpp>

#include "api/json.hpp"
#include "workers/generator.hpp"

namespace tenslet::server {

/// A chat's messages, tools and response format, as the engine takes them.
struct Chat {
  /// Refuses any other member that `body` still has. Throws HttpError.
  static Chat read(Field body, Generator& generator);

  std::vector<std::int32_t> prompt{};
  /// Those that the answer may call.
  std::vector<models::Tool> tools{};
  std::optional<models::Grammar> grammar{};
  /// Whether that asks for JSON or for calls, and so allows no free text.
  bool is_structured = false;
};

}  // namespace tenslet::server
