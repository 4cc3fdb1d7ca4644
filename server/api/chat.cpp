#include "api/chat.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include <tenslet/error.hpp>

namespace tenslet::server {
namespace {

constexpr std::int64_t most_messages = 4096;
constexpr std::int64_t most_parts = 1024;
constexpr std::int64_t most_tools = 128;
constexpr std::size_t longest_name = 64;

/// Names `field` as the cause of what the library refuses.
auto blaming(const char* field, const auto& action) {
  try {
    return action();
  } catch (const ArgumentError& error) {
    throw HttpError(400, error.what(), field, "invalid_value");
  } catch (const UnsupportedError& error) {
    throw HttpError(400, error.what(), field, "unsupported_value");
  }
}

std::optional<std::string> read_content(Field content) {
  if (!content.json().is_array()) return content.string();
  std::string text;
  for (Field& part : content.elements(most_parts)) {
    part.need("type").one_of({"text"});
    if (!text.empty()) text += '\n';
    text += *part.need("text").string();
    part.ignore({"prompt_cache_breakpoint"});
    part.refuse_rest();
  }
  return text;
}

Json read_past_call(Field& call) {
  call.take("type").one_of({"function"});
  Field function = call.need("function");
  Field text = function.need("arguments");
  const std::string written = *text.string();
  // Templates write the arguments out themselves.
  const Field arguments = Field::parse(written.empty() ? "{}" : written, text.path());
  if (!arguments.json().is_object()) text.reject("a JSON object, in a string");
  Json result{
      {"id", call.take("id").string().value_or("")},
      {"type", "function"},
      {"function", {{"name", *function.need("name").string()}, {"arguments", arguments.json()}}}};
  // OpenAI's client adds these to the calls that it receives.
  call.ignore({"index"});
  function.ignore({"parsed_arguments"});
  call.refuse_rest();
  function.refuse_rest();
  return result;
}

models::ChatMessage read_message(Field& message) {
  std::string role =
      *message.need("role").one_of({"system", "developer", "user", "assistant", "tool"});
  if (role == "developer") role = "system";
  const bool is_answer = role == "assistant";
  std::string content =
      read_content(is_answer ? message.take("content") : message.need("content")).value_or("");

  Json others = Json::object();
  const auto pass_on = [&](const char* name) {
    if (auto text = message.take(name).string()) others[name] = std::move(*text);
  };
  pass_on("name");
  if (role == "tool") pass_on("tool_call_id");
  if (is_answer) {
    pass_on("reasoning_content");
    for (Field& call : message.take("tool_calls").elements(most_tools)) {
      others["tool_calls"].push_back(read_past_call(call));
    }
    message.ignore({"annotations", "parsed"});
  }
  message.refuse_rest();
  return {std::move(role), std::move(content), others.empty() ? "" : text_of(others)};
}

std::vector<models::ChatMessage> read_messages(Field field, const Generator& generator) {
  std::vector<models::ChatMessage> messages;
  for (Field& message : field.elements(most_messages)) {
    if (const Json& value = message.json(); !generator.tool_format() && value.is_object() &&
                                            !value.value("tool_calls", Json()).empty()) {
      message.take("tool_calls").refuse("This model's chat template would leave them out");
    }
    messages.push_back(read_message(message));
  }
  if (messages.empty()) field.reject("a list of at least one message");
  return messages;
}

/// A template takes its variables for its own text, in which control tokens count. So no string.
std::string read_template_variables(const Field& field) {
  if (!field) return "";
  const auto is_plain = [](const Json& value) { return value.is_boolean() || value.is_number(); };
  if (!field.json().is_object() ||
      !std::all_of(field.json().begin(), field.json().end(), is_plain)) {
    field.reject("an object of booleans and numbers");
  }
  for (const char* name : {"messages", "tools", "add_generation_prompt"}) {
    if (!field.json().contains(name)) continue;
    Field(nullptr, fmt::format("{}.{}", field.path(), name)).refuse("The server sets it");
  }
  return text_of(field.json());
}

struct OfferedTool {
  models::Tool tool;
  std::optional<bool> is_strict;
};

OfferedTool read_tool(Field& field) {
  field.need("type").one_of({"function"});
  Field function = field.need("function");
  Field name = function.need("name");
  OfferedTool offered{{*name.string()}, function.take("strict").boolean()};
  const std::string& text = offered.tool.name;
  if (text.empty() || text.size() > longest_name ||
      lower_case(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-.") != text.npos) {
    name.reject(fmt::format("1 to {} letters, digits, underscores, dashes and dots", longest_name));
  }
  if (const Field parameters = function.take("parameters")) {
    if (!parameters.json().is_object()) parameters.reject("a JSON Schema");
    offered.tool.parameters = text_of(parameters.json());
  }
  function.take("description").string();
  function.refuse_rest();
  field.refuse_rest();
  return offered;
}

/// What `tools`, `tool_choice` and `parallel_tool_calls` say.
struct ToolUse {
  /// As the template gets them. Empty if there are none.
  std::string schemas{};
  /// Those that may be called, each with its schema only if that is to be enforced.
  std::vector<models::Tool> tools{};
  /// Set unless the model may write what it likes.
  std::optional<models::ToolChoice> choice{};
};

ToolUse read_tool_use(Field& body, const Generator& generator) {
  Field list = body.take("tools");
  ToolUse use{.schemas = list.json().empty() ? "" : text_of(list.json())};
  std::vector<OfferedTool> offered;
  for (Field& tool : list.elements(most_tools)) {
    OfferedTool next = read_tool(tool);
    const auto has_its_name = [&](const auto& other) { return other.tool.name == next.tool.name; };
    if (std::ranges::any_of(offered, has_its_name)) tool.fail("has the name of an earlier tool");
    offered.push_back(std::move(next));
  }
  if (!offered.empty() && !generator.tool_format()) {
    list.refuse("This model's chat template writes calls in neither Qwen's format nor Llama 3's");
  }

  models::ToolChoice choice{.parallel = body.take("parallel_tool_calls").boolean().value_or(true)};
  Field wanted = body.take("tool_choice");
  if (wanted.json().is_object()) {
    wanted.need("type").one_of({"function"});
    Field function = wanted.need("function");
    const std::string name = *function.need("name").string();
    function.refuse_rest();
    wanted.refuse_rest();
    std::erase_if(offered, [&](const OfferedTool& other) { return other.tool.name != name; });
    choice.parallel = false;
  } else {
    const std::string mode = wanted.one_of({"none", "auto", "required"}).value_or("auto");
    if (mode == "none") offered.clear();
    choice.required = mode == "required";
  }
  if (choice.required && offered.empty()) wanted.fail("asks for a tool that is not in 'tools'");

  for (auto& [tool, is_strict] : offered) {
    const bool is_enforced = is_strict.value_or(choice.required);
    if (!is_enforced) tool.parameters.clear();
    if (is_enforced || choice.required || !choice.parallel) use.choice = choice;
    use.tools.push_back(std::move(tool));
  }
  return use;
}

std::optional<models::Grammar> read_response_format(Field format, Generator& generator) {
  if (!format) return {};
  const std::string type = *format.need("type").one_of({"text", "json_object", "json_schema"});
  Field wrapper = type == "json_schema" ? format.need("json_schema") : Field(nullptr, "");
  const Field schema = wrapper.take("schema");
  // A schema is enforced even if it is not strict.
  wrapper.ignore({"name", "description", "strict"});
  wrapper.refuse_rest();
  format.refuse_rest();
  if (type == "text") return {};
  return blaming("response_format", [&] {
    const models::GrammarCompiler& compiler = generator.grammars();
    return schema ? compiler.json_schema(text_of(schema.json())) : compiler.json_object();
  });
}

}  // namespace

Chat Chat::read(Field body, Generator& generator) {
  if (!generator.tokenizer().has_chat_template()) {
    Field(nullptr, "model").fail("has no chat template. Use /v1/completions", "unsupported_value");
  }
  ToolUse use = read_tool_use(body, generator);
  const std::vector<models::ChatMessage> messages = read_messages(body.need("messages"), generator);
  const std::string variables = read_template_variables(body.take("chat_template_kwargs"));
  Field format = body.take("response_format");
  body.refuse_rest();
  std::size_t bytes = use.schemas.size();
  for (const auto& [role, content, fields] : messages) bytes += content->size() + fields.size();
  generator.require_room_for_text(bytes, "messages");

  Chat chat{.tools = std::move(use.tools),
            .grammar = read_response_format(std::move(format), generator)};
  if (chat.grammar && !chat.tools.empty()) {
    Field(nullptr, "response_format").refuse("With 'tools', it needs \"tool_choice\": \"none\"");
  }
  chat.is_structured = chat.grammar || (use.choice && use.choice->required);
  if (use.choice) {
    chat.grammar = blaming("tools", [&] {
      return generator.grammars().tool_calls(*generator.tool_format(), chat.tools, *use.choice);
    });
  }
  chat.prompt = blaming("messages", [&] {
    return generator.tokenizer().encode_chat(messages, use.schemas, true, variables);
  });
  return chat;
}

}  // namespace tenslet::server
