// Structured output and tool calls.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>

#include <tenslet/models/grammar.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "json_text.hpp"
#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::GrammarCompiler;
using models::Tokenizer;
using models::ToolCall;
using models::ToolCallParser;
using models::ToolFormat;

constexpr std::array<std::string_view, 2> format_names{"hermes", "llama3"};

ToolFormat format_named(const std::string& name) {
  const auto* found = std::ranges::find(format_names, name);
  if (found == format_names.end()) {
    throw ArgumentError(
        fmt::format("expected the format 'hermes' or 'llama3', but got '{}'", name));
  }
  return static_cast<ToolFormat>(found - format_names.begin());
}

/// They are as `apply_chat_template` takes them.
std::vector<models::Tool> to_tools(const Objects& tools) {
  std::vector<models::Tool> converted;
  for (const JsonObject& tool : tools) {
    nb::dict function = tool;
    if (tool.contains("function")) nb::try_cast(tool["function"], function);
    if (!function.contains("name") || !nb::isinstance<nb::str>(function["name"])) {
      throw ArgumentError("each tool needs a \"name\" that is a string");
    }
    converted.push_back({nb::cast<std::string>(function["name"]),
                         function.contains("parameters") ? to_json(function["parameters"]) : ""});
  }
  return converted;
}

void bind_compiler(nb::module_& module) {
  nb::class_<models::Grammar> grammar(module, "Grammar", "The texts that an answer may be.");
  def(
      grammar, "matches",
      [](const models::Grammar& self, const std::string& text) { return self.matches(text); },
      "text"_a, "Whether the text is a whole answer.");

  nb::class_<GrammarCompiler> compiler(
      module, "GrammarCompiler",
      "Makes grammars for `Engine.submit`. It indexes the whole vocabulary, so keep it.");
  def_init(
      compiler, +[](const Tokenizer& tokenizer) { return GrammarCompiler(tokenizer); },
      "tokenizer"_a);
  def(compiler, "json_object", &GrammarCompiler::json_object, "Any JSON object.");
  compiler.def(
      "json_schema",
      [](const GrammarCompiler& self, const std::variant<std::string, JsonObject>& schema) {
        const auto* object = std::get_if<JsonObject>(&schema);
        const std::string text = object ? to_json(*object) : std::get<std::string>(schema);
        const Unlocked unlocked;
        return self.json_schema(text);
      },
      "schema"_a, "JSON that is valid under a schema. What cannot be enforced is refused by name.");
  compiler.def(
      "tool_calls",
      [](const GrammarCompiler& self, const std::string& format, const Objects& tools,
         bool required, bool parallel) {
        const std::vector converted = to_tools(tools);
        const Unlocked unlocked;
        return self.tool_calls(format_named(format), converted, {required, parallel});
      },
      "format"_a, "tools"_a, nb::kw_only(), "required"_a = true, "parallel"_a = true,
      "Calls of these tools. Unless they are `required`, the answer may also be text.");
}

void bind_parser(nb::module_& module) {
  nb::class_<ToolCall>(module, "ToolCall")
      .def_ro("name", &ToolCall::name)
      .def_ro("arguments", &ToolCall::arguments, "A JSON object, as the model wrote it.")
      .def("__repr__", [](const ToolCall& self) {
        return fmt::format("<ToolCall {} {}>", self.name, self.arguments);
      });

  nb::class_<ToolCallParser> parser(
      module, "ToolCallParser",
      "Separates an answer's text from its calls, as the answer arrives.");
  nb::class_<ToolCallParser::Parts>(parser, "Parts")
      .def_ro("text", &ToolCallParser::Parts::text)
      .def_ro("calls", &ToolCallParser::Parts::calls);
  parser
      .def(
          "__init__",
          [](ToolCallParser* self, const std::string& format, const Objects& tools) {
            new (self) ToolCallParser(format_named(format), to_tools(tools));
          },
          "format"_a, "tools"_a)
      .def(
          "push", [](ToolCallParser& self, const std::string& text) { return self.push(text); },
          "text"_a, "Takes the next piece, and holds back what may yet be part of a call.")
      .def("finish", &ToolCallParser::finish, "What is still held back.");
}

}  // namespace

void bind_grammar(nb::module_& module) {
  bind_compiler(module);
  bind_parser(module);
  def(
      module, "find_tool_format",
      [](const Tokenizer& tokenizer) -> std::optional<std::string> {
        const std::optional format = models::find_tool_format(tokenizer);
        if (!format) return {};
        return std::string(format_names.at(static_cast<std::size_t>(*format)));
      },
      "tokenizer"_a, "How its chat template writes calls: 'hermes', as Qwen's, 'llama3' or None.");
  module.def(
      "token_bytes",
      [](const Tokenizer& tokenizer, std::int32_t id) {
        const std::string bytes = models::token_bytes(tokenizer, id);
        return nb::bytes(bytes.data(), bytes.size());
      },
      "tokenizer"_a, "id"_a, "What a token adds to a text. A special token adds nothing.");
}

}  // namespace tenslet::python
