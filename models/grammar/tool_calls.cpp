// The parser takes a byte at a time, so its results do not depend on how the answer was cut up.
#include <nlohmann/json.hpp>

#include <set>
#include <utility>

#include <tenslet/error.hpp>
#include <tenslet/models/grammar.hpp>
#include <tenslet/models/tokenizer.hpp>
#include <tenslet/models/tool_calls.hpp>

#include "grammar/tool_syntax.hpp"

namespace tenslet::models {
namespace {

bool is_space(char byte) { return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n'; }

/// Follows the strings and brackets of JSON, and checks nothing.
struct JsonScanner {
  void take(char byte) {
    if (std::exchange(is_escaped, false)) return;
    if (byte == '"') is_in_string = !is_in_string;
    if (is_in_string) {
      is_escaped = byte == '\\';
    } else if (byte == '{' || byte == '[') {
      ++depth;
    } else if (byte == '}' || byte == ']') {
      --depth;
    }
  }

  std::int64_t depth = 0;
  bool is_in_string = false;
  bool is_escaped = false;
};

/// The text of a member of a valid JSON object that is itself a list or an object, or else nothing.
/// To write the parsed value again would round long numbers.
std::string_view member_text(std::string_view object, std::string_view key) {
  JsonScanner scanner;
  std::string_view last_string;
  std::size_t start = 0;
  for (std::size_t at = 0; at < object.size(); ++at) {
    const JsonScanner before = scanner;
    scanner.take(object[at]);
    if (before.depth == 1 && !before.is_in_string) start = at;
    if (scanner.depth != 1) continue;
    if (before.is_in_string && !scanner.is_in_string) {
      last_string = object.substr(start + 1, at - start - 1);
    }
    if (before.depth == 2 && last_string == key) return object.substr(start, at + 1 - start);
  }
  return {};
}

}  // namespace

struct ToolCallParser::State {
  enum class Mode : std::uint8_t { before_call, in_call, only_text };

  void take(char byte) {
    if (mode == Mode::only_text) {
      parts.text += byte;
    } else if (mode == Mode::in_call) {
      continue_call(byte);
    } else if (format == ToolFormat::hermes) {
      seek_tag(byte);
    } else {
      seek_object(byte);
    }
  }

  void seek_tag(char byte) {
    if (!held.empty() && byte != tool_call_open[held.size()]) release();
    if (byte == tool_call_open[held.size()]) {
      held += byte;
      if (held == tool_call_open) mode = Mode::in_call;
    } else if (is_space(byte)) {
      space += byte;
    } else {
      release();
      parts.text += byte;
    }
  }

  void seek_object(char byte) {
    if (is_space(byte) || (byte == ';' && follows_call)) {
      space += byte;
      return;
    }
    if (byte != '{') release();
    mode = byte == '{' ? Mode::in_call : Mode::only_text;
    take(byte);
  }

  void continue_call(char byte) {
    held += byte;
    scanner.take(byte);
    if (scanner.is_in_string) return;
    if (format == ToolFormat::hermes ? held.ends_with(tool_call_close) : scanner.depth == 0) {
      end_call();
    }
  }

  void end_call() {
    std::string_view object = held;
    if (format == ToolFormat::hermes) {
      object.remove_prefix(tool_call_open.size());
      // A model may end its answer without the closing tag.
      if (object.ends_with(tool_call_close)) object.remove_suffix(tool_call_close.size());
    }
    std::optional<ToolCall> call = read_call(object);
    mode = call || format == ToolFormat::hermes ? Mode::before_call : Mode::only_text;
    scanner = {};
    if (!call) return release();
    parts.calls.push_back(std::move(*call));
    space.clear();
    held.clear();
    follows_call = true;
  }

  /// Models mix up the two formats' names for the arguments, and leave out those that are empty.
  std::optional<ToolCall> read_call(std::string_view text) const {
    const auto object = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    const auto name = object.find("name");
    if (name == object.end() || !name->is_string()) return {};
    ToolCall call{name->get<std::string>(), "{}"};
    for (const ToolFormat each : {ToolFormat::llama3, ToolFormat::hermes}) {
      const std::string key(arguments_key(each));
      if (object.contains(key)) call.arguments = member_text(text, key);
    }
    if (!names.contains(call.name) || !call.arguments.starts_with('{')) return {};
    return call;
  }

  /// What was held back turns out to be text.
  void release() {
    parts.text.append(space).append(held);
    space.clear();
    held.clear();
    follows_call = false;
  }

  ToolFormat format;
  std::set<std::string> names{};
  Mode mode = Mode::before_call;
  /// Whitespace, and then what may be the start of a call.
  std::string space{};
  std::string held{};
  JsonScanner scanner{};
  /// Whether no text has come since the last call.
  bool follows_call = false;
  Parts parts{};
};

ToolCallParser::ToolCallParser(ToolFormat format, std::span<const Tool> tools)
    : state_(std::make_unique<State>(State{format})) {
  for (const Tool& tool : tools) state_->names.insert(tool.name);
}

ToolCallParser::ToolCallParser(ToolCallParser&&) noexcept = default;
ToolCallParser& ToolCallParser::operator=(ToolCallParser&&) noexcept = default;
ToolCallParser::~ToolCallParser() = default;

ToolCallParser::Parts ToolCallParser::push(std::string_view text) {
  for (const char byte : text) state_->take(byte);
  return std::exchange(state_->parts, {});
}

ToolCallParser::Parts ToolCallParser::finish() {
  if (state_->mode == State::Mode::in_call) state_->end_call();
  if (!state_->follows_call || !state_->held.empty()) state_->release();
  return std::exchange(*state_, State{state_->format, state_->names}).parts;
}

std::optional<ToolFormat> find_tool_format(const Tokenizer& tokenizer) {
  std::string chat;
  try {
    chat = tokenizer.apply_chat_template(
        {{.role = "user", .content = "?"},
         {.role = "assistant",
          .content = "",
          .fields = R"({"tool_calls": [{"id": "abcdefghi", "type": "function",
                        "function": {"name": "probe", "arguments": {"x": 1}}}]})"}},
        R"([{"type": "function", "function": {"name": "probe", "description": "",
             "parameters": {"type": "object", "properties": {"x": {"type": "integer"}}}}}])",
        /*add_generation_prompt=*/false);
  } catch (const Error&) {
    // There is no template, or it takes no calls.
    return {};
  }
  if (chat.find(R"({"name": "probe", "parameters": {"x": 1}})") != chat.npos) {
    return ToolFormat::llama3;
  }
  // A tag that is a special token would never reach the parser.
  const std::optional tag = tokenizer.token_to_id(tool_call_open);
  if (tag && token_bytes(tokenizer, *tag).empty()) return {};
  const Tool probe{"probe"};
  const bool is_read = !ToolCallParser(ToolFormat::hermes, {&probe, 1}).push(chat).calls.empty();
  return is_read ? std::optional(ToolFormat::hermes) : std::nullopt;
}

}  // namespace tenslet::models
