// Structured output: grammars that an Engine enforces while it samples.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <tenslet/export.hpp>
#include <tenslet/models/tool_calls.hpp>

namespace tenslet::models {

class Tokenizer;

/// The bytes that a token adds to a text, which need not be whole characters. There are none for a
/// special token, or for an id that has no token.
TENSLET_API std::string token_bytes(const Tokenizer& tokenizer, std::int32_t id);

/// The texts that an answer may be, in one tokenizer's tokens. Copies share their tables, and any
/// number of requests, engines and threads may use one.
class TENSLET_API Grammar {
 public:
  /// Whether the text is a whole answer.
  bool matches(std::string_view text) const;

 private:
  friend class GrammarCompiler;
  friend class GrammarMatcher;
  struct State;

  explicit Grammar(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

struct ToolChoice {
  /// Whether the answer is only calls. If not, it may be text, and any call in it fits its schema.
  bool required = true;
  /// Whether it may have several calls. In Llama 3's format it never does.
  bool parallel = true;
};

/// Makes grammars for one tokenizer. It indexes the whole vocabulary, so keep it. Copies share that
/// index, and many threads may use one.
class TENSLET_API GrammarCompiler {
 public:
  /// The limits of a schema's JSON text.
  static constexpr std::int64_t max_schema_bytes = 256 << 10;
  static constexpr std::int64_t max_schema_values = 20'000;
  static constexpr std::int64_t max_schema_depth = 64;

  explicit GrammarCompiler(const Tokenizer& tokenizer);

  /// Any JSON object.
  Grammar json_object() const;

  /// JSON that is valid under a JSON Schema. Throws an UnsupportedError that names a keyword which
  /// cannot be enforced, and ArgumentError if the schema is malformed, passes a limit, or has no
  /// valid value.
  Grammar json_schema(std::string_view schema) const;

  /// Calls of these tools, as a ToolCallParser reads them. Throws as `json_schema` does.
  Grammar tool_calls(ToolFormat format, std::span<const Tool> tools,
                     const ToolChoice& choice = {}) const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace tenslet::models
