// Every text of the rule is valid, but not every valid value is a text of it: members come in the
// schema's order, and what a schema only tolerates by saying nothing is not written.
#include "grammar/json_schema.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include <tenslet/files.hpp>
#include <tenslet/models/grammar.hpp>

#include "fail.hpp"
#include "grammar/string_formats.hpp"

namespace tenslet::models {
namespace {

using Value = nlohmann::ordered_json;

/// A set of JSON's types. "number" is integers and fractions.
using Types = unsigned;
constexpr Types nulls = 1;
constexpr Types booleans = 2;
constexpr Types integers = 4;
constexpr Types fractions = 8;
constexpr Types numbers = integers | fractions;
constexpr Types strings = 16;
constexpr Types arrays = 32;
constexpr Types objects = 64;
constexpr Types all_types = 127;

using TypeTable = std::map<std::string_view, Types>;

const TypeTable type_names{{"null", nulls},     {"boolean", booleans}, {"integer", integers},
                           {"number", numbers}, {"string", strings},   {"array", arrays},
                           {"object", objects}};

/// The keywords that constrain values of one type.
const TypeTable constraints{
    {"minimum", numbers},          {"maximum", numbers},   {"exclusiveMinimum", numbers},
    {"exclusiveMaximum", numbers}, {"minLength", strings}, {"maxLength", strings},
    {"pattern", strings},          {"format", strings},    {"items", arrays},
    {"prefixItems", arrays},       {"minItems", arrays},   {"maxItems", arrays},
    {"properties", objects},       {"required", objects},  {"additionalProperties", objects}};

/// Those that stand for a whole schema, beside which only "type" may constrain.
const std::set<std::string_view> combinators{"$ref", "allOf", "anyOf", "oneOf", "enum", "const"};

const std::set<std::string_view> annotations{
    "$comment",      "$defs",   "$schema",  "default",  "definitions", "deprecated", "description",
    "discriminator", "example", "examples", "readOnly", "title",       "writeOnly"};

Types type_of(const Value& value) {
  if (!value.is_number()) return type_names.at(value.type_name());
  const auto number = value.get<double>();
  return number == std::trunc(number) ? integers : fractions;
}

const Value* find(const Value& schema, const std::string& key) {
  const auto found = schema.find(key);
  return found == schema.end() ? nullptr : &*found;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const char* digits = text.data() + at + 1;
    const bool is_escape = text[at] == '%' && at + 2 < text.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += is_escape ? static_cast<char>(byte) : text[at];
    if (is_escape) at += 2;
  }
  return decoded;
}

/// A value of the document, and the way to it for messages.
struct Place {
  const Value& value;
  std::string path;

  Place child(const Value& member, std::string_view key) const {
    return {member, fmt::format("{}/{:.100}", path, key)};
  }

  std::optional<Place> operator[](const std::string& key) const {
    const Value* member = find(value, key);
    return member != nullptr ? std::optional(child(*member, key)) : std::nullopt;
  }

  void expect(bool holds, std::string_view what) const {
    if (!holds) fail<ArgumentError>("{} should be {}", path, what);
  }

  [[noreturn]] void refuse(std::string_view reason = "") const {
    fail<UnsupportedError>("{} cannot be enforced{}", path, reason);
  }

  std::vector<Place> elements() const {
    expect(value.is_array(), "a list");
    std::vector<Place> places;
    for (const Value& each : value) places.push_back(child(each, std::to_string(places.size())));
    return places;
  }

  const std::string& string() const {
    expect(value.is_string(), "a string");
    return value.get_ref<const std::string&>();
  }

  /// No text is long enough to tell larger counts apart.
  std::int32_t count(const std::string& key, std::int32_t fallback) const {
    const std::optional member = (*this)[key];
    if (!member) return fallback;
    member->expect(type_of(member->value) == integers && member->value >= 0,
                   "an integer from 0 on");
    return static_cast<std::int32_t>(std::min<double>(member->value.get<double>(), unbounded));
  }

  Types declared_types() const {
    const std::optional type = (*this)["type"];
    if (!type) return all_types;
    Types types = 0;
    for (const Place& name : type->value.is_array() ? type->elements() : std::vector{*type}) {
      const auto found = type_names.find(name.string());
      name.expect(found != type_names.end(), "the name of a JSON type");
      types |= found->second;
    }
    return types;
  }

  /// What "const" and "enum" allow, if it has either.
  std::optional<std::vector<const Value*>> listed_values() const {
    const Value* constant = find(value, "const");
    const std::optional list = (*this)["enum"];
    if (!list) return constant != nullptr ? std::optional(std::vector{constant}) : std::nullopt;
    list->expect(list->value.is_array(), "a list");
    std::vector<const Value*> values;
    for (const Value& each : list->value) {
      if (constant == nullptr || each == *constant) values.push_back(&each);
    }
    return values;
  }
};

class SchemaCompiler {
 public:
  SchemaCompiler(JsonSyntax& syntax, const Value& document, std::string_view name)
      : syntax_(syntax), rules_(syntax.rules()), root_{document, fmt::format("{}: #", name)} {}

  /// References wait in a queue, so that a long chain of them needs no deep recursion.
  Rule run(Types types) {
    const Rule root = reference(root_, types);
    for (; !pending_.empty(); pending_.pop_front()) {
      const Target& target = pending_.front();
      rules_.extend(target.rule, compile(target.place, target.types));
    }
    return root;
  }

 private:
  struct Target {
    Place place;
    Types types;
    Rule rule;
  };

  Rule reference(const Place& target, Types types) {
    const auto [place, is_new] = references_.try_emplace({&target.value, types});
    if (is_new) {
      place->second = rules_.choice({});
      pending_.push_back({target, types, place->second});
    }
    return place->second;
  }

  Place resolve(const Place& ref) const {
    const std::string& address = ref.string();
    if (address != "#" && !address.starts_with("#/")) ref.refuse(": it should start with #/");
    const std::string pointer = percent_decoded(std::string_view(address).substr(1));
    try {
      return {root_.value.at(Value::json_pointer(pointer)),
              fmt::format("{}{:.300}", root_.path, address.substr(1))};
    } catch (const Value::exception&) {
      fail<ArgumentError>("{} is {:.300}, which the schema does not have", ref.path, address);
    }
  }

  bool constrains_nothing(const Place& schema, const std::string& key, const Value& value) const {
    return annotations.contains(key) || key.starts_with("x-") ||
           (key == "$id" && &schema.value == &root_.value) ||
           (key == "uniqueItems" && value == false) ||
           (key == "propertyNames" && value == Value{{"type", "string"}});
  }

  /// The values that are valid, and of one of `types`.
  Rule compile(const Place& schema, Types types = all_types) {
    if (schema.value.is_boolean()) {
      return schema.value.get<bool>() ? of_types(schema, types) : rules_.choice({});
    }
    schema.expect(schema.value.is_object(), "a schema");
    types &= schema.declared_types();
    std::vector<std::string> keywords;
    Types constrained = 0;
    for (const auto& [key, value] : schema.value.items()) {
      if (key == "type" || constrains_nothing(schema, key, value)) continue;
      const auto constraint = constraints.find(key);
      if (constraint != constraints.end()) {
        constrained |= constraint->second;
        if ((constraint->second & types) != 0) keywords.push_back(key);
      } else if (!combinators.contains(key)) {
        schema.child(value, key).refuse();
      } else if (key != "const" || !schema.value.contains("enum")) {
        keywords.insert(keywords.begin(), key);
      }
    }
    if (keywords.empty() || !combinators.contains(keywords[0])) {
      // One that has "properties" and no type is meant to be an object, and so on.
      const bool is_implied = !schema.value.contains("type") && (types & constrained) != 0;
      return of_types(schema, is_implied ? types & constrained : types);
    }
    if (keywords.size() > 1) schema[keywords[1]]->refuse(" beside " + keywords[0]);
    return combination(schema, keywords[0], types);
  }

  Rule combination(const Place& schema, const std::string& keyword, Types types) {
    if (const std::optional values = schema.listed_values()) {
      std::vector<std::string> texts;
      for (const Value* value : *values) {
        if ((type_of(*value) & types) != 0) texts.push_back(value->dump());
      }
      return rules_.literals(std::move(texts));
    }
    const Place operand = *schema[keyword];
    if (keyword == "$ref") return reference(resolve(operand), types);
    const std::vector parts = operand.elements();
    operand.expect(!parts.empty(), "a list of at least one schema");
    if (keyword == "allOf" && parts.size() > 1) operand.refuse(" for more than one schema");
    if (keyword == "oneOf" && parts.size() > 1 && !are_disjoint(parts)) {
      operand.refuse(" unless its schemas differ in type, or in a required constant. Use anyOf");
    }
    std::vector<Rule> alternatives;
    alternatives.reserve(parts.size());
    for (const Place& part : parts) alternatives.push_back(compile(part, types));
    return rules_.choice(std::move(alternatives));
  }

  Place followed(const Place& schema) const {
    const std::optional ref = schema["$ref"];
    return ref ? resolve(*ref) : schema;
  }

  /// Whether it is plain that no value is valid under two of them.
  bool are_disjoint(const std::vector<Place>& parts) {
    std::vector<Place> object_schemas;
    Types seen = 0;
    for (const Place& part : parts) {
      const Place schema = followed(part);
      const Types types = schema.declared_types();
      if ((types & seen & ~objects) != 0) return false;
      seen |= types;
      if ((types & objects) != 0) object_schemas.push_back(schema);
    }
    if (object_schemas.size() < 2) return true;
    const std::optional required = object_schemas[0]["required"];
    return required && std::ranges::any_of(required->value, [&](const Value& name) {
             return name.is_string() && is_discriminator(name.get<std::string>(), object_schemas);
           });
  }

  /// Many a oneOf may refer to the same large schemas, so the limit on values does not bound this.
  void count_comparisons(std::size_t count) {
    constexpr std::size_t most = 1'000'000;
    comparisons_ += count;
    if (comparisons_ > most) root_.refuse(": it has too many large schemas under oneOf. Use anyOf");
  }

  bool is_discriminator(const std::string& name, const std::vector<Place>& schemas) {
    std::set<std::string> seen;
    const auto is_new = [&](const Value* tag) {
      count_comparisons(1);
      return tag->is_string() && seen.insert(tag->get<std::string>()).second;
    };
    return std::ranges::all_of(schemas, [&](const Place& schema) {
      const std::optional properties = schema["properties"];
      const Value* required = find(schema.value, "required");
      if (!properties || required == nullptr) return false;
      count_comparisons(properties->value.size() + required->size());
      const std::optional property = (*properties)[name];
      const auto listed = std::find(required->begin(), required->end(), Value(name));
      if (!property || listed == required->end()) return false;
      const std::optional tags = followed(*property).listed_values();
      return tags && std::ranges::all_of(*tags, is_new);
    });
  }

  Rule of_types(const Place& schema, Types types) {
    std::vector<Rule> kinds;
    if ((types & nulls) != 0) kinds.push_back(rules_.literal("null"));
    if ((types & booleans) != 0) kinds.push_back(rules_.literals({"true", "false"}));
    if ((types & numbers) != 0) kinds.push_back(number(schema, (types & fractions) == 0));
    if ((types & strings) != 0) kinds.push_back(string(schema));
    if ((types & arrays) != 0) kinds.push_back(array(schema));
    if ((types & objects) != 0) kinds.push_back(object(schema));
    return rules_.choice(std::move(kinds));
  }

  Rule number(const Place& schema, bool is_integer) {
    NumberRange range{.is_integer = is_integer};
    const auto narrow = [&](const char* key, auto method, bool is_exclusive) {
      const std::optional bound = schema[key];
      if (!bound) return;
      bound->expect(bound->value.is_number(), "a number");
      (range.*method)(bound->value.template get<long double>(), is_exclusive);
    };
    narrow("minimum", &NumberRange::raise_least, false);
    narrow("exclusiveMinimum", &NumberRange::raise_least, true);
    narrow("maximum", &NumberRange::lower_most, false);
    narrow("exclusiveMaximum", &NumberRange::lower_most, true);
    return syntax_.number(range);
  }

  Rule string(const Place& schema) {
    const std::optional pattern = schema["pattern"];
    const std::optional format = schema["format"];
    if (!pattern && !format) {
      return syntax_.string(schema.count("minLength", 0), schema.count("maxLength", unbounded));
    }
    if (pattern && format) pattern->refuse(" beside format");
    for (const char* key : {"minLength", "maxLength"}) {
      if (const auto length = schema[key]) length->refuse(" beside a pattern or a format");
    }
    if (pattern) return syntax_.string_matching(pattern->string(), pattern->path);
    const auto found = string_formats().find(format->string());
    if (found == string_formats().end()) {
      std::string known;
      for (const auto& entry : string_formats()) known += ", " + entry.first;
      format->refuse(fmt::format(" for {:.100} (supported: {})", format->string(), &known[2]));
    }
    return syntax_.string_matching(found->second, format->path);
  }

  Rule array(const Place& schema) {
    std::vector<Rule> prefix;
    const std::optional tuple = schema["prefixItems"];
    if (tuple) {
      for (const Place& item : tuple->elements()) prefix.push_back(compile(item));
    }
    const std::optional items = schema["items"];
    return syntax_.array(prefix, items ? compile(*items) : syntax_.any_value(),
                         schema.count("minItems", 0), schema.count("maxItems", unbounded));
  }

  Rule object(const Place& schema) {
    std::set<std::string> required;
    if (const std::optional names = schema["required"]) {
      for (const Place& name : names->elements()) required.insert(name.string());
    }
    std::vector<JsonSyntax::Member> members;
    const std::optional properties = schema["properties"];
    if (properties) {
      properties->expect(properties->value.is_object(), "an object");
      for (const auto& [name, value] : properties->value.items()) {
        members.push_back(
            {name, compile(properties->child(value, name)), required.erase(name) > 0});
      }
    }
    const std::optional additional = schema["additionalProperties"];
    const Rule other = additional ? compile(*additional) : syntax_.any_value();
    for (const std::string& name : required) members.push_back({name, other, true});
    const bool is_open = additional ? additional->value != false : !properties;
    return syntax_.object(members, is_open ? std::optional(other) : std::nullopt);
  }

  JsonSyntax& syntax_;
  Rules& rules_;
  Place root_;
  std::map<std::pair<const Value*, Types>, Rule> references_;
  std::deque<Target> pending_;
  std::size_t comparisons_ = 0;
};

Value parse(std::string_view schema, std::string_view name) {
  if (std::ssize(schema) > GrammarCompiler::max_schema_bytes) {
    fail<ArgumentError>("{}: is longer than the limit of {} bytes", name,
                        GrammarCompiler::max_schema_bytes);
  }
  const JsonLimits limits{GrammarCompiler::max_schema_depth, GrammarCompiler::max_schema_values};
  try {
    return Value::parse(bounded_json(std::string(schema), name, limits));
  } catch (const FileError& error) {
    throw ArgumentError(error.what());
  } catch (const Value::exception& error) {
    const std::string_view reason = error.what();
    fail<ArgumentError>("{}: is not valid JSON:{:.300}", name, reason.substr(reason.find(']') + 1));
  }
}

}  // namespace

Rule schema_rule(JsonSyntax& syntax, std::string_view schema, std::string_view name,
                 SchemaRoot root) {
  const Value document = parse(schema, name);
  return SchemaCompiler(syntax, document, name)
      .run(root == SchemaRoot::object ? objects : all_types);
}

}  // namespace tenslet::models
