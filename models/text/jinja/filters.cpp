// Jinja's filters, with `tojson` as transformers has it.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "fail.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"

namespace tenslet::models::jinja {
namespace {

using Values = std::vector<Value>;

Value generator(Values items) { return List{std::move(items), List::Kind::generator}; }

/// Follows a path such as "function.name". Without one, it gives the item itself.
Value attribute_of(Value item, const Value& path) {
  if (is_absent(path)) return item;
  if (!path.is<String>()) return get_item(item, path);
  for (const Value& key : call_string_method(path.string(), "split", {{String(U".")}}).items()) {
    item = get_item(item, key);
  }
  return item;
}

/// What filters compare an item by.
Value key_of(const Value& item, const Value& path, const Value& case_sensitive) {
  Value key = attribute_of(item, path);
  if (!key.is<String>() || case_sensitive.is_true()) return key;
  return call_string_method(key.string(), "lower", {});
}

Values sorted(const Values& items, const Value& path, const Value& case_sensitive, bool reverse) {
  Dict keyed;
  for (const Value& item : items) keyed.emplace_back(key_of(item, path, case_sensitive), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return reverse ? less(b.first, a.first) : less(a.first, b.first);
  });
  Values result;
  for (auto& [key, item] : keyed) result.push_back(std::move(item));
  return result;
}

/// Removes the first positional argument, which is undefined if there is none.
Value take_first(Arguments& arguments) {
  if (arguments.positional.empty()) return {};
  Value first = std::move(arguments.positional.front());
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

/// select, reject, selectattr and rejectattr.
Value select(std::string_view name, const Value& value, Arguments arguments) {
  const Value path = name.ends_with("attr") ? take_first(arguments) : Value();
  const Value test = take_first(arguments);
  const std::string test_name = to_utf8(to_string(test));
  Values kept;
  for (const Value& item : value.is_true() ? value.items() : Values()) {
    const Value tested = attribute_of(item, path);
    const bool passes =
        test.is<Undefined>() ? tested.is_true() : apply_test(test_name, tested, arguments);
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value map(const Value& value, Arguments arguments) {
  Values items = value.is_true() ? value.items() : Values();
  if (arguments.positional.empty()) {
    const Values given = arguments.bind({"attribute", "default"});
    for (Value& item : items) {
      item = attribute_of(item, given[0]);
      if (item.is<Undefined>() && !is_absent(given[1])) item = given[1];
    }
  } else {
    const std::string filter = to_utf8(to_string(take_first(arguments)));
    // Over a string, this would recurse once for each argument.
    if (filter == "map") fail<UnsupportedError>("mapping the filter 'map' is not supported");
    for (Value& item : items) item = apply_filter(filter, item, arguments);
  }
  return generator(std::move(items));
}

Value unique(const Value& value, const Arguments& arguments) {
  const Values given = arguments.bind({"case_sensitive", "attribute"});
  Dict seen;
  Values kept;
  for (const Value& item : value.items()) {
    const Value key = key_of(item, given[1], given[0]);
    if (find(seen, key) != nullptr) continue;
    seen.emplace_back(key, item);
    kept.push_back(item);
  }
  return generator(std::move(kept));
}

std::optional<Value> filter_sequence(std::string_view name, const Value& value,
                                     const Arguments& arguments) {
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return select(name, value, arguments);
  }
  if (name == "map") return map(value, arguments);
  if (name == "unique") return unique(value, arguments);
  if (name == "sort") {
    const Values given = arguments.bind({"reverse", "case_sensitive", "attribute"});
    return List{sorted(value.items(), given[2], given[1], given[0].is_true())};
  }
  if (name == "dictsort") {
    const Values given = arguments.bind({"case_sensitive", "by", "reverse"});
    const std::int64_t column = equal(given[1], String(U"value")) ? 1 : 0;
    const Values members = call_method(value.dict(), "items", {}).items();
    return List{sorted(members, column, given[0], given[2].is_true())};
  }
  if (name == "min" || name == "max") {
    const Values given = arguments.bind({"case_sensitive", "attribute"});
    const Values items = sorted(value.items(), given[1], given[0], name == "max");
    return items.empty() ? Value() : items.front();
  }
  if (name == "sum") {
    const Values given = arguments.bind({"attribute", "start"});
    Value sum = is_absent(given[1]) ? std::int64_t{0} : given[1];
    for (const Value& item : value.items())
      sum = arithmetic("+", sum, attribute_of(item, given[0]));
    return sum;
  }
  if (name == "join") {
    const Values given = arguments.bind({"d", "attribute"});
    Values items = value.items();
    for (Value& item : items) item = to_string(attribute_of(item, given[1]));
    return call_string_method(to_string(given[0]), "join", {{List{std::move(items)}}});
  }
  return {};
}

Value tojson(const Value& value, const Arguments& arguments) {
  const Values given = arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ensure_ascii = given[0].is_true(), .sort_keys = given[3].is_true()};
  if (!is_absent(given[1])) {
    style.indent =
        to_string(given[1].is<String>() ? given[1] : arithmetic("*", String(U" "), given[1]));
    style.item_separator = String(1, U',');
  }
  if (!is_absent(given[2])) {
    style.item_separator = to_string(get_item(given[2], std::int64_t{0}));
    style.key_separator = to_string(get_item(given[2], std::int64_t{1}));
  }
  return to_json(value, style);
}

Value indent(const Value& value, const Arguments& arguments) {
  const Values given = arguments.bind({"width", "first", "blank"});
  const Value width = is_absent(given[0]) ? std::int64_t{4} : given[0];
  const Value margin = width.is<String>() ? width : arithmetic("*", String(U" "), width);
  const Value ended = arithmetic("+", value, String(U"\n"));
  String result;
  bool first = true;
  for (const Value& line : call_string_method(ended.string(), "splitlines", {}).items()) {
    if (!first) append(result, U"\n");
    if (first ? given[1].is_true() : given[2].is_true() || line.is_true()) {
      append(result, margin.string());
    }
    append(result, line.string());
    first = false;
  }
  return result;
}

/// Unlike Python's method, it starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& value) {
  const String text = to_string(value);
  const auto ends_word = [](char32_t character) {
    return is_space(character) || StringView(U"-({[<").find(character) != StringView::npos;
  };
  String result;
  for (StringView rest = text; !rest.empty();) {
    const StringView word =
        rest.substr(0, std::ranges::find_if(rest, ends_word) - rest.begin() + 1);
    append(result, call_string_method(word, "capitalize", {}).string());
    rest.remove_prefix(word.size());
  }
  return result;
}

/// The filters int and float, which give a default for what is not a number.
Value to_number(const Value& value, const Value& fallback, bool to_integer) {
  if (value.is<Undefined>()) value.reject("something to convert");
  if (to_integer && value.is_integer()) return value.integer();
  double number = value.is_number() ? value.number() : NAN;
  if (value.is<String>()) {
    const std::string text = to_utf8(to_string(call_string_method(value.string(), "strip", {})));
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, number).ptr != end) number = NAN;
  }
  if (to_integer && std::abs(number) < 0x1p63) return static_cast<std::int64_t>(number);
  if (!to_integer && !std::isnan(number)) return number;
  if (!fallback.is<Undefined>()) return fallback;
  return to_integer ? Value(std::int64_t{0}) : Value(0.0);
}

/// The filters that take no arguments.
std::optional<Value> filter_alone(std::string_view name, const Value& value) {
  if (name == "length" || name == "count") return value.length();
  if (name == "string" || name == "safe") return value.is<String>() ? value : to_string(value);
  if (name == "list") return List{value.items()};
  if (name == "title") return title(value);
  if (name == "abs") return arithmetic("*", value, std::int64_t{value.number() < 0 ? -1 : 1});
  if (name == "items") {
    return generator(value.is<Undefined>() ? Values()
                                           : call_method(value.dict(), "items", {}).items());
  }
  if (name == "first" || name == "last") {
    return get_item(value.is<String>() ? value : List{value.items()},
                    std::int64_t{name == "first" ? 0 : -1});
  }
  if (name == "reverse") {
    const Value items = value.is<String>() ? value : generator(value.items());
    return get_slice(items, None(), None(), std::int64_t{-1});
  }
  return {};
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "default" || name == "d") {
    const Values given = arguments.bind({"default_value", "boolean"});
    if (!value.is<Undefined>() && (value.is_true() || !given[1].is_true())) return value;
    const bool has_default = !given[0].is<Undefined>() || !arguments.positional.empty();
    return has_default ? given[0] : String();
  }
  if (name == "tojson") return tojson(value, arguments);
  if (name == "indent") return indent(value, arguments);
  if (name == "int" || name == "float") {
    return to_number(value, arguments.bind({"default"})[0], name == "int");
  }
  if (name == "trim")
    return call_string_method(to_string(value), "strip", {arguments.bind({"chars"})});
  if (name == "replace") {
    const Values given = arguments.bind({"old", "new", "count"});
    return call_string_method(to_string(value), name,
                              {{to_string(given[0]), to_string(given[1]), given[2]}});
  }
  if (name == "lower" || name == "upper" || name == "capitalize") {
    return call_string_method(to_string(value), name, arguments);
  }
  if (std::optional<Value> result = filter_sequence(name, value, arguments))
    return *std::move(result);
  std::optional<Value> result = filter_alone(name, value);
  if (!result) fail<UnsupportedError>("the filter '{:.80}' is not supported", name);
  arguments.bind({});
  return *std::move(result);
}

}  // namespace tenslet::models::jinja
