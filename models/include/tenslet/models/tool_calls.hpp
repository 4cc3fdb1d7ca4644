// The calls of tools that a chat model writes into its answer.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/export.hpp>

namespace tenslet::models {

class Tokenizer;

enum class ToolFormat : std::uint8_t {
  /// Qwen's: <tool_call>{"name": ..., "arguments": {...}}</tool_call>, anywhere in the answer.
  hermes,
  /// {"name": ..., "parameters": {...}}, at the start of the answer.
  llama3,
};

/// The format in which the tokenizer's chat template writes calls, if it is one of these.
TENSLET_API std::optional<ToolFormat> find_tool_format(const Tokenizer& tokenizer);

struct Tool {
  std::string name;
  /// The JSON Schema of the object of its arguments. If it is empty, that is any object.
  std::string parameters{};
};

struct ToolCall {
  std::string name;
  /// A JSON object, as the model wrote it.
  std::string arguments;

  bool operator==(const ToolCall&) const = default;
};

/// Separates an answer's text from its calls, as the answer arrives. What is malformed, is cut off
/// or names no tool stays text. Whitespace before a call, or after the last, is dropped. One thread
/// at a time may use it.
class TENSLET_API ToolCallParser {
 public:
  struct Parts {
    std::string text{};
    /// Each is given once it is whole.
    std::vector<ToolCall> calls{};
  };

  ToolCallParser(ToolFormat format, std::span<const Tool> tools);
  ToolCallParser(ToolCallParser&&) noexcept;
  ToolCallParser& operator=(ToolCallParser&&) noexcept;
  ~ToolCallParser();

  /// Takes the next piece of the decoded answer, and holds back what may yet be part of a call.
  Parts push(std::string_view text);
  /// What is still held back, when no more will come. A new answer may then follow.
  Parts finish();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tenslet::models
