#include <set>
#include <utility>
#include <vector>

#include <tenslet/models/grammar.hpp>

#include "fail.hpp"
#include "grammar/json_schema.hpp"
#include "grammar/matcher.hpp"
#include "grammar/regex.hpp"
#include "grammar/tool_syntax.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

/// The object of a call of any of the tools, laid out as their templates do.
Rule call_rule(JsonSyntax& syntax, ToolFormat format, std::span<const Tool> tools) {
  if (tools.empty()) fail<ArgumentError>("tool_calls: expected at least one tool");
  Rules& rules = syntax.rules();
  std::set<std::string_view> names;
  std::vector<Rule> calls;
  std::int64_t bytes = 0;
  for (const Tool& tool : tools) {
    utf8::require_valid(tool.name);
    const std::string subject = fmt::format("tool {:.100}", tool.name);
    if (!names.insert(tool.name).second) fail<ArgumentError>("{}: is given twice", subject);
    bytes += std::ssize(tool.parameters);
    if (bytes > GrammarCompiler::max_schema_bytes) {
      fail<ArgumentError>("tool_calls: the schemas together are longer than the limit of {} bytes",
                          GrammarCompiler::max_schema_bytes);
    }
    const std::string head =
        fmt::format(R"({}, "{}": )", json_quoted(tool.name), arguments_key(format));
    const std::string schema = tool.parameters.empty() ? "true" : tool.parameters;
    calls.push_back(rules.sequence(
        {rules.literal(head), schema_rule(syntax, schema, subject, SchemaRoot::object)}));
  }
  return rules.sequence(
      {rules.literal(R"({"name": )"), rules.choice(std::move(calls)), rules.literal("}")});
}

/// Adds to the choice `text` any bytes that do not spell the opening tag, and any that end with it
/// followed by `rest`. Its first byte is nowhere else in it, so a failed match starts afresh.
void allow_text_until_tag(Rules& rules, Rule text, Rule rest) {
  std::vector<Rule> matched{text};
  while (matched.size() < tool_call_open.size()) matched.push_back(rules.choice({}));
  matched.push_back(rest);
  const auto first = static_cast<unsigned char>(tool_call_open[0]);
  for (std::size_t at = 0; at < tool_call_open.size(); ++at) {
    const auto add = [&](char32_t low, char32_t high, Rule then) {
      rules.extend(matched[at], rules.sequence({rules.byte(low, high), then}));
    };
    const auto next = static_cast<unsigned char>(tool_call_open[at]);
    rules.extend(matched[at], rules.literal(""));
    add(next, next, matched[at + 1]);
    if (at > 0) add(first, first, matched[1]);
    for (const auto& [low, high] : without({{0, 0xFF}}, {{first, first}, {next, next}})) {
      add(low, high, text);
    }
  }
}

Rule hermes_answer(Rules& rules, Rule call, const ToolChoice& choice) {
  const Rule line = rules.literal("\n");
  const Rule body = rules.sequence({line, call, line, rules.literal(tool_call_close)});
  if (choice.required) {
    const Rule tagged = rules.sequence({rules.literal(tool_call_open), body});
    const Rule more =
        rules.repeat(rules.sequence({line, tagged}), 0, choice.parallel ? unbounded : 0);
    return rules.sequence({tagged, more});
  }
  const Rule text = rules.choice({});
  allow_text_until_tag(rules, text, choice.parallel ? rules.sequence({body, text}) : body);
  return text;
}

Rule llama3_answer(Rules& rules, Rule call, const ToolChoice& choice) {
  if (choice.required) return call;
  const Rule start = regex_rule(rules, R"([ \t\r\n]*[^ \t\r\n{])");
  return rules.choice(
      {call, rules.optional(rules.sequence({start, rules.repeat(rules.byte(0, 0xFF))}))});
}

}  // namespace

struct GrammarCompiler::State {
  /// `build` takes a JsonSyntax, and gives the rule for an answer.
  template <class Build>
  Grammar compile(const Build& build) const {
    Rules rules;
    JsonSyntax syntax(rules);
    // SentencePiece's models start every text with a space, which decoding then drops.
    const Rule root = rules.sequence({rules.optional(rules.literal(" ")), build(syntax)});
    if (!rules.prune(root)) {
      fail<ArgumentError>("schema: no value that can be generated is valid under it");
    }
    return Grammar(
        std::make_shared<Grammar::State>(Grammar::State{tokens, std::move(rules), root}));
  }

  std::shared_ptr<const TokenIndex> tokens;
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer)
    : state_(std::make_shared<State>(State{std::make_shared<TokenIndex>(tokenizer)})) {}

Grammar GrammarCompiler::json_object() const {
  return state_->compile([](JsonSyntax& syntax) { return syntax.object({}, syntax.any_value()); });
}

Grammar GrammarCompiler::json_schema(std::string_view schema) const {
  return state_->compile([&](JsonSyntax& syntax) {
    return schema_rule(syntax, schema, "schema", SchemaRoot::any_value);
  });
}

Grammar GrammarCompiler::tool_calls(ToolFormat format, std::span<const Tool> tools,
                                    const ToolChoice& choice) const {
  return state_->compile([&](JsonSyntax& syntax) {
    const auto answer = format == ToolFormat::hermes ? hermes_answer : llama3_answer;
    return answer(syntax.rules(), call_rule(syntax, format, tools), choice);
  });
}

}  // namespace tenslet::models
