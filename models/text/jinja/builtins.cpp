// Attributes, items, tests and global functions.
#include "text/jinja/builtins.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <memory>
#include <optional>

#include "fail.hpp"
#include "text/jinja/budget.hpp"
#include "text/jinja/format.hpp"
#include "text/utf8.hpp"

namespace tenslet::models::jinja {
namespace {

/// As in Jinja's sandbox.
constexpr std::int64_t max_range = 100'000;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

Value loop_attribute(const Loop& loop, std::string_view name) {
  const std::vector<Value>& items = loop.list->items;
  const std::int64_t length = std::ssize(items);
  if (name == "index0") return loop.index;
  if (name == "index") return loop.index + 1;
  if (name == "revindex0") return length - loop.index - 1;
  if (name == "revindex") return length - loop.index;
  if (name == "first") return loop.index == 0;
  if (name == "last") return loop.index + 1 == length;
  if (name == "length") return length;
  if (name == "depth" || name == "depth0") return std::int64_t{name == "depth"};
  if (name == "previtem" && loop.index > 0) return items[loop.index - 1];
  if (name == "nextitem" && loop.index + 1 < length) return items[loop.index + 1];
  return {};
}

/// What Python's getattr gives. The sandbox hides the methods that would change a value.
std::optional<Value> own_attribute(const Value& object, const std::string& name) {
  if (object.is<Undefined>()) object.reject(fmt::format("something with '{:.80}' in it", name));
  if ((object.is<String>() && is_string_method(name)) ||
      (object.is<Dict>() && is_among(name, {"copy", "get", "items", "keys", "values"})) ||
      (object.is<List>() && is_among(name, {"count", "index"})) ||
      (object.is<Loop>() && is_among(name, {"changed", "cycle"}))) {
    return Function{name, std::make_shared<const Value>(object)};
  }
  if (const Loop* loop = object.get<Loop>()) return loop_attribute(*loop, name);
  if (const auto* attributes = object.get<Namespace*>()) {
    const auto found = (*attributes)->find(name);
    if (found != (*attributes)->end()) return found->second;
  }
  return {};
}

Value range(const Arguments& arguments) {
  const std::vector<Value> given = arguments.bind({"", "", ""});
  const bool has_start = !given[1].is<Undefined>();
  const std::int64_t stop = given[has_start ? 1 : 0].integer();
  const std::int64_t step = given[2].is<Undefined>() ? 1 : given[2].integer();
  List numbers{{}, List::Kind::view};
  for (std::int64_t at = has_start ? given[0].integer() : 0; step < 0 ? at > stop : at < stop;) {
    if (std::ssize(numbers.items) == max_range) {
      fail<ArgumentError>("a range is past the limit of {} numbers", max_range);
    }
    numbers.items.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return numbers;
}

Value format_now(const String& format) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  spend_steps(format.size() + 32);
  std::array<char, 1024> buffer{};
  const std::string pattern = to_utf8(format);
  const std::string_view text(buffer.data(),
                              std::strftime(buffer.data(), buffer.size(), pattern.c_str(), &local));
  return from_utf8(text.substr(0, utf8::valid_length(text)));
}

std::optional<bool> test_type(std::string_view name, const Value& value) {
  const bool is_container = value.is<String>() || value.is<Dict>() || value.is<Undefined>();
  const List* list = value.get<List>();
  if (name == "defined") return !value.is<Undefined>();
  if (name == "undefined") return value.is<Undefined>();
  if (name == "none") return value.is<None>();
  if (name == "boolean") return value.is<bool>();
  if (name == "true") return value.is<bool>() && value.is_true();
  if (name == "false") return value.is<bool>() && !value.is_true();
  if (name == "integer") return value.is<std::int64_t>();
  if (name == "float") return value.is<double>();
  if (name == "number") return value.is_number();
  if (name == "string") return value.is<String>();
  if (name == "mapping") return value.is<Dict>();
  if (name == "iterable") return is_container || list != nullptr;
  if (name == "sequence") {
    return is_container || (list != nullptr && list->kind != List::Kind::generator);
  }
  if (name == "callable") {
    return value.is<Function>() || value.is<const Node*>() || value.is<Undefined>();
  }
  if (name == "even") return value.integer() % 2 == 0;
  if (name == "odd") return value.integer() % 2 != 0;
  return {};
}

}  // namespace

std::vector<Value> Arguments::bind(std::initializer_list<std::string_view> parameters) const {
  if (positional.size() > parameters.size()) {
    fail<ArgumentError>("expected at most {} arguments, but got {}", parameters.size(),
                        positional.size());
  }
  spend_steps(named.size());
  std::vector<Value> values = positional;
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const auto* found = std::find(parameters.begin() + positional.size(), parameters.end(), name);
    if (found == parameters.end()) fail<ArgumentError>("the argument '{}' is not expected", name);
    values[found - parameters.begin()] = value;
  }
  return values;
}

Value get_attribute(const Value& object, const std::string& name) {
  if (std::optional<Value> own = own_attribute(object, name)) return *std::move(own);
  const Value* item = object.is<Dict>() ? find(object.dict(), from_utf8(name)) : nullptr;
  return item == nullptr ? Value() : *item;
}

Value get_item(const Value& object, const Value& key) {
  if (const Dict* dict = object.get<Dict>()) {
    if (const Value* item = find(*dict, key)) return *item;
  } else if ((object.is<String>() || object.is<List>()) && key.is_integer()) {
    const std::int64_t at = key.integer() + (key.integer() < 0 ? object.length() : 0);
    if (at < 0 || at >= object.length()) return {};
    return object.is<List>() ? object.get<List>()->items[at] : String(1, object.string()[at]);
  }
  if (!key.is<String>() && !object.is<Undefined>()) return {};
  return own_attribute(object, to_utf8(to_string(key))).value_or(Value());
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is<String>() && !object.is<List>()) object.reject("a list or a string to slice");
  const std::int64_t length = object.length();
  const std::int64_t stride =
      step.is<None>() ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  if (stride == 0) fail<ArgumentError>("a slice's step is zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + length;
  const auto place = [&](const Value& given, std::int64_t usual) {
    if (given.is<None>()) return usual;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), low, high);
  };
  const auto pick = [&]<class Sequence>(const Sequence& all) {
    const std::int64_t end = place(stop, stride > 0 ? high : low);
    Sequence picked;
    for (std::int64_t at = place(start, stride > 0 ? low : high); (end - at) * stride > 0;
         at += stride) {
      spend_characters(1);
      picked.push_back(all[at]);
    }
    return picked;
  };
  if (const List* list = object.get<List>()) return List{pick(list->items), list->kind};
  return pick(object.string());
}

Value call_method(const Value& self, std::string_view name, const Arguments& arguments) {
  if (self.is<String>()) return call_string_method(self.string(), name, arguments);
  if (name == "get") {
    const std::vector<Value> given = arguments.bind({"", ""});
    if (const Value* item = find(self.dict(), given[0])) return *item;
    return arguments.positional.size() > 1 ? given[1] : None();
  }
  if (name == "cycle" && !arguments.positional.empty()) {
    return arguments.positional[self.get<Loop>()->index % std::ssize(arguments.positional)];
  }
  if (!self.is<Dict>()) fail<UnsupportedError>("the method '{}' is not supported", name);
  arguments.bind({});
  if (name == "copy") return self;
  List view{{}, List::Kind::view};
  for (const auto& [key, item] : self.dict()) {
    view.items.push_back(name == "keys"     ? key
                         : name == "values" ? item
                                            : List{{key, item}, List::Kind::tuple});
  }
  return view;
}

bool is_function(std::string_view name) {
  return is_among(name, {"cycler", "dict", "joiner", "lipsum", "namespace", "raise_exception",
                         "range", "strftime_now"});
}

Value call_function(std::string_view name, const Arguments& arguments) {
  if (name == "range") return range(arguments);
  if (name == "strftime_now") return format_now(arguments.bind({"format"})[0].string());
  if (name == "raise_exception") {
    fail<ArgumentError>("{:.1000}", to_utf8(to_string(arguments.bind({"message"})[0])));
  }
  if (name != "dict") fail<UnsupportedError>("the function '{}' is not supported", name);
  const Value first = Arguments{arguments.positional}.bind({""})[0];
  Dict dict;
  for (const Value& item : first.items()) {
    if (first.is<Dict>()) {
      dict.emplace_back(item, get_item(first, item));
    } else {
      assign(dict, get_item(item, std::int64_t{0}), get_item(item, std::int64_t{1}));
    }
  }
  for (const auto& [key, value] : arguments.named) assign(dict, from_utf8(key), value);
  return dict;
}

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (const std::optional<bool> result = test_type(name, value)) {
    arguments.bind({});
    return *result;
  }
  const Value other = arguments.bind({"other"})[0];
  if (is_among(name, {"==", "eq", "equalto"})) return equal(value, other);
  if (is_among(name, {"!=", "ne"})) return !equal(value, other);
  if (is_among(name, {"<", "lt", "lessthan"})) return less(value, other);
  if (is_among(name, {">", "gt", "greaterthan"})) return less(other, value);
  if (is_among(name, {"<=", "le"})) return less(value, other) || equal(value, other);
  if (is_among(name, {">=", "ge"})) return less(other, value) || equal(value, other);
  if (name == "in") return contains(other, value);
  if (name == "not in") return !contains(other, value);
  if (name == "divisibleby") return !arithmetic("%", value, other).is_true();
  // Only for these does Python say which values are the same object.
  if (name == "sameas" && (other.is<bool>() || other.is<None>())) {
    return value.is<bool>() == other.is<bool>() && equal(value, other);
  }
  fail<UnsupportedError>("the test '{:.80}' is not supported", name);
}

}  // namespace tenslet::models::jinja
