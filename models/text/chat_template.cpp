#include "text/chat_template.hpp"

#include <algorithm>
#include <utility>

#include "fail.hpp"
#include "loading/text_file.hpp"
#include "text/jinja/budget.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"
#include "text/jinja/interpreter.hpp"
#include "text/tokenizer_config.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

using jinja::Dict;
using jinja::String;
using jinja::Value;

/// Some templates build a control token around the role, as in "<|" + role + "|>". So these, and no
/// others, count as the template's own text.
constexpr std::string_view standard_roles[] = {"assistant", "developer", "function",
                                               "ipython",   "model",     "observation",
                                               "system",    "tool",      "user"};

String input_string(std::string_view text) {
  utf8::require_valid(text);
  return jinja::from_utf8(text, /*is_input=*/true);
}

Value read_object(std::string_view json, std::string_view what) {
  Value value = json.empty() ? Dict() : jinja::from_json(json, what);
  if (!value.is<Dict>()) fail<ArgumentError>("{} should be a JSON object", what);
  return value;
}

/// Templates know an assistant's reasoning by different names, and transformers fills in two.
void add_reasoning_names(Dict& message) {
  for (const char32_t* name : {U"reasoning_content", U"thinking", U"reasoning"}) {
    const Value* found = find(message, String(name));
    if (found == nullptr || jinja::is_absent(*found)) continue;
    const Value reasoning = *found;
    if (find(message, String(U"thinking")) == nullptr) {
      message.emplace(message.begin(), String(U"thinking"), reasoning);
    }
    return assign(message, String(U"reasoning_content"), reasoning);
  }
}

Value message_value(const ChatMessage& message) {
  const Value fields = read_object(message.fields, "a message's fields");
  Dict dict = fields.dict();
  const auto set = [&](const String& key, const Value& value) {
    if (find(dict, key) == nullptr) dict.emplace(dict.begin(), key, Value());
    assign(dict, key, value);
  };
  if (message.content) set(U"content", input_string(*message.content));
  const bool is_standard = std::ranges::count(standard_roles, message.role) > 0;
  set(U"role", is_standard ? jinja::from_utf8(message.role) : input_string(message.role));
  add_reasoning_names(dict);
  return dict;
}

jinja::Node parse_template(const std::string& source, const std::string& model_name) {
  try {
    return jinja::parse(source);
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: its chat template: {}", model_name, error.what());
  } catch (const FileError& error) {
    fail<FileError>("{}: its chat template is not valid: {}", model_name, error.what());
  }
}

}  // namespace

ChatTemplates::ChatTemplates(const Checkpoint& checkpoint, const TokenizerConfig& config)
    : model_name_(checkpoint.name()) {
  const Json listed = config.json()["chat_template"];
  if (const auto file = checkpoint.find("chat_template.jinja")) {
    sources_["default"] = read_text_file(*file);
    if (const auto other = checkpoint.find("additional_chat_templates/tool_use.jinja")) {
      sources_["tool_use"] = read_text_file(*other);
    }
  } else if (listed.is_string()) {
    sources_["default"] = listed.string();
  } else if (listed.is_array()) {
    for (const Json& entry : listed.elements()) {
      sources_[entry["name"].string()] = entry["template"].string();
    }
  } else {
    listed.for_each_member(
        [&](const std::string& name, const Json& source) { sources_[name] = source.string(); });
  }

  for (const char* role : special_token_roles) {
    if (const auto token = config.special_token(role)) special_tokens_[role] = *token;
  }
  // As an object, this gives roles of the model's own, such as "image_token".
  if (const Json extra = config.special_setting("extra_special_tokens"); !extra.is_array()) {
    extra.for_each_member([&](const std::string& role, const Json& token) {
      special_tokens_[role] = read_token_content(token);
    });
  }
}

RenderedChat ChatTemplates::render(std::span<const ChatMessage> messages, std::string_view tools,
                                   bool add_generation_prompt, std::string_view variables) const {
  const auto source =
      sources_.find(!tools.empty() && sources_.contains("tool_use") ? "tool_use" : "default");
  if (source == sources_.end()) {
    fail<ArgumentError>("{}: has no chat template, so it is not a model for chat", model_name_);
  }
  if (messages.empty()) fail<ArgumentError>("chat template: there are no messages");
  const jinja::Node root = parse_template(source->second, model_name_);

  String text;
  try {
    const jinja::Budget budget;
    jinja::Namespace given{{"documents", jinja::None()}};
    for (const auto& [role, token] : special_tokens_) given[role] = jinja::from_utf8(token);
    const Value extra = read_object(variables, "the variables");
    for (const auto& [name, value] : extra.dict()) given[jinja::to_utf8(name.string())] = value;
    jinja::List list;
    for (const ChatMessage& message : messages) list.items.push_back(message_value(message));
    given["messages"] = std::move(list);
    given["tools"] = tools.empty() ? jinja::None() : jinja::from_json(tools, "the tools");
    if (!tools.empty() && !given["tools"].is<jinja::List>())
      given["tools"].reject("a list of tools");
    given["add_generation_prompt"] = add_generation_prompt;
    text = jinja::render(root, std::move(given));
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: its chat template: {}", model_name_, error.what());
  } catch (const ArgumentError& error) {
    fail<ArgumentError>("chat template: {}", error.what());
  }

  RenderedChat chat;
  for (const char32_t character : text) {
    utf8::append(chat.text, jinja::code_of(character));
    chat.is_input.resize(chat.text.size(), (character & jinja::input_mark) != 0);
  }
  return chat;
}

}  // namespace tenslet::models
