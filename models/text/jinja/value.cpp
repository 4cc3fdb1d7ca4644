#include "text/jinja/value.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "fail.hpp"
#include "text/jinja/budget.hpp"
#include "text/jinja/format.hpp"

namespace tenslet::models::jinja {
namespace {

/// Python's integers have no limit, and these do.
Value integer_arithmetic(std::string_view operation, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  bool overflows = false;
  if (operation == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (operation == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (operation == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (operation == "**") {
    spend_characters(b);
    for (; b > 0 && !overflows; --b) overflows = __builtin_mul_overflow(result, a, &result);
  } else if (a == INT64_MIN && b == -1) {
    overflows = true;
  } else {
    // Python rounds a quotient down.
    const bool rounds = a % b != 0 && (a < 0) != (b < 0);
    result = operation == "%" ? a % b + (rounds ? b : 0) : a / b - (rounds ? 1 : 0);
  }
  if (overflows) fail<ArgumentError>("an integer is past the limit of 64 bits");
  return result;
}

double real_arithmetic(std::string_view operation, double a, double b) {
  if (operation == "+") return a + b;
  if (operation == "-") return a - b;
  if (operation == "*") return a * b;
  if (operation == "/") return a / b;
  if (operation == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return operation == "%" ? remainder : std::round((a - remainder) / b);
}

Value join(const Value& a, const Value& b) {
  if (const List* list = a.get<List>()) {
    if (!b.is<List>()) b.reject("a list to add to a list");
    List joined{a.items(), list->kind};
    for (Value& item : b.items()) joined.items.push_back(std::move(item));
    return joined;
  }
  String text;
  text.reserve(std::min(a.string().size() + b.string().size(), max_string_length));
  append(text, a.string());
  append(text, b.string());
  return text;
}

Value repeat(const Value& sequence, std::int64_t count) {
  if (const List* list = sequence.get<List>()) {
    List repeated{{}, list->kind};
    for (; count > 0 && !list->items.empty(); --count) {
      spend_steps(list->items.size());
      repeated.items.insert(repeated.items.end(), list->items.begin(), list->items.end());
    }
    return repeated;
  }
  String text;
  for (; count > 0 && !sequence.string().empty(); --count) append(text, sequence.string());
  return text;
}

}  // namespace

Value::Value(String text) : data_(std::make_shared<const String>(std::move(text))) {
  spend_steps(1);
}

Value::Value(StringView text) : Value(String(text)) { spend_characters(text.size()); }

Value::Value(List list) {
  for (const Value& item : list.items) contain(item);
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) {
  for (const auto& [key, value] : dict) {
    contain(key);
    contain(value);
  }
  data_ = std::make_shared<const Dict>(std::move(dict));
}

Value::Value(Function function) {
  if (function.self) contain(*function.self);
  data_ = std::make_shared<const Function>(std::move(function));
}

Value::Value(const Value& list, std::int64_t index)
    : data_(Loop{std::get<std::shared_ptr<const List>>(list.data_), index}), depth_(list.depth_) {}

void Value::contain(const Value& part) {
  spend_steps(1);
  depth_ = std::max(depth_, part.depth_ + 1);
  if (depth_ > max_value_depth) {
    fail<ArgumentError>("a value nests deeper than the limit of {}", max_value_depth);
  }
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (const List* list = get<List>(); list != nullptr && list->kind == List::Kind::generator) {
    return true;
  }
  if (is<String>() || is<List>() || is<Dict>()) return length() > 0;
  return !is<Undefined>() && !is<None>();
}

std::int64_t Value::integer() const {
  if (!is_integer()) reject("an integer");
  return is<bool>() ? std::int64_t{*get<bool>()} : *get<std::int64_t>();
}

double Value::number() const {
  if (!is_number()) reject("a number");
  return is<double>() ? *get<double>() : static_cast<double>(integer());
}

const String& Value::string() const {
  if (!is<String>()) reject("a string");
  return *get<String>();
}

const Dict& Value::dict() const {
  if (!is<Dict>()) reject("a dict");
  return *get<Dict>();
}

std::vector<Value> Value::items() const {
  spend_steps(length());
  if (const List* list = get<List>()) return list->items;
  std::vector<Value> result;
  if (const Dict* members = get<Dict>()) {
    for (const auto& member : *members) result.push_back(member.first);
  } else if (const String* text = get<String>()) {
    for (const char32_t character : *text) result.emplace_back(String(1, character));
  }
  return result;
}

std::int64_t Value::length() const {
  if (const String* text = get<String>()) return std::ssize(*text);
  if (const List* list = get<List>()) return std::ssize(list->items);
  if (const Dict* members = get<Dict>()) return std::ssize(*members);
  if (!is<Undefined>()) reject("a list, a dict or a string");
  return 0;
}

void Value::reject(std::string_view expected) const {
  constexpr std::array types{"an undefined value", "none",   "a boolean", "an integer", "a float",
                             "a string",           "a list", "a dict",    "a function", "a loop",
                             "a namespace",        "a macro"};
  static_assert(types.size() == std::variant_size_v<decltype(data_)>);
  fail<ArgumentError>("expected {}, but got {}", expected, types[data_.index()]);
}

bool equal(const Value& a, const Value& b) {
  spend_characters(4);
  if (a.is_integer() && b.is_integer()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.is<String>() && b.is<String>()) {
    return a.length() == b.length() && find(a.string(), b.string()) == 0;
  }
  if (a.is<List>() && b.is<List>()) {
    return a.get<List>()->kind == b.get<List>()->kind &&
           std::ranges::equal(a.get<List>()->items, b.get<List>()->items, equal);
  }
  if (a.is<Dict>() && b.is<Dict>()) {
    return a.length() == b.length() && std::ranges::all_of(a.dict(), [&](const auto& member) {
             const Value* other = find(b.dict(), member.first);
             return other != nullptr && equal(member.second, *other);
           });
  }
  if (a.is<Namespace*>() && b.is<Namespace*>()) return *a.get<Namespace*>() == *b.get<Namespace*>();
  return (a.is<None>() && b.is<None>()) || (a.is<Undefined>() && b.is<Undefined>());
}

bool less(const Value& a, const Value& b) {
  spend_steps(1);
  if (a.is<String>()) {
    spend_characters(std::min(a.string().size(), b.string().size()));
    return a.string() < b.string();
  }
  if (a.is<List>() && b.is<List>()) {
    return std::ranges::lexicographical_compare(a.get<List>()->items, b.get<List>()->items, less);
  }
  return a.is_integer() && b.is_integer() ? a.integer() < b.integer() : a.number() < b.number();
}

bool contains(const Value& container, const Value& item) {
  if (const String* text = container.get<String>()) return find(*text, item.string()) != text->npos;
  if (const Dict* dict = container.get<Dict>()) return find(*dict, item) != nullptr;
  return std::ranges::any_of(container.items(),
                             [&](const Value& other) { return equal(item, other); });
}

const Value* find(const Dict& dict, const Value& key) {
  const auto found = std::find_if(dict.rbegin(), dict.rend(),
                                  [&](const auto& member) { return equal(member.first, key); });
  return found != dict.rend() ? &found->second : nullptr;
}

void assign(Dict& dict, const Value& key, const Value& value) {
  const auto found =
      std::ranges::find_if(dict, [&](const auto& member) { return equal(member.first, key); });
  (found == dict.end() ? dict.emplace_back(key, value) : *found).second = value;
}

Value arithmetic(std::string_view operation, const Value& a, const Value& b) {
  const auto is_sequence = [](const Value& value) {
    return value.is<String>() || value.is<List>();
  };
  if (operation == "~") return join(to_string(a), to_string(b));
  if (operation == "+" && is_sequence(a)) return join(a, b);
  if (operation == "*" && is_sequence(a)) return repeat(a, b.integer());
  if (operation == "*" && is_sequence(b)) return repeat(b, a.integer());
  if (operation == "%" && a.is<String>()) {
    fail<UnsupportedError>("formatting a string with % is not supported");
  }
  const double left = a.number();
  const double right = b.number();
  if (right == 0 && (operation == "%" || operation[0] == '/')) {
    fail<ArgumentError>("division by zero");
  }
  if (a.is_integer() && b.is_integer() && operation != "/" && (operation != "**" || right >= 0)) {
    return integer_arithmetic(operation, a.integer(), b.integer());
  }
  return real_arithmetic(operation, left, right);
}

}  // namespace tenslet::models::jinja
