// The methods of Python's strings.
#include <utf8proc.h>

#include <algorithm>

#include "fail.hpp"
#include "text/jinja/budget.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"
#include "text/unicode.hpp"

namespace tenslet::models::jinja {
namespace {

StringView strip(StringView text, const Value& characters, bool left, bool right) {
  const auto goes = [&](char32_t character) {
    spend_characters(1);
    if (is_absent(characters)) return is_space(character);
    return find(characters.string(), {&character, 1}) != text.npos;
  };
  while (left && !text.empty() && goes(text.front())) text.remove_prefix(1);
  while (right && !text.empty() && goes(text.back())) text.remove_suffix(1);
  return text;
}

/// At `separator`, or without one at runs of spaces. A negative limit is none.
List split(StringView text, const Value& separator, std::int64_t limit) {
  const bool at_spaces = is_absent(separator);
  if (!at_spaces && separator.string().empty()) fail<ArgumentError>("the separator is empty");
  List parts;
  while (true) {
    if (at_spaces) text = strip(text, {}, /*left=*/true, /*right=*/false);
    if (at_spaces && text.empty()) return parts;
    std::size_t end = text.size();
    if (std::ssize(parts.items) != limit) {
      end = at_spaces ? std::ranges::find_if(text, is_space) - text.begin()
                      : std::min(find(text, separator.string()), end);
    }
    parts.items.emplace_back(text.substr(0, end));
    if (end == text.size()) return parts;
    text.remove_prefix(end + (at_spaces ? 1 : separator.string().size()));
  }
}

Value reversed(StringView text) {
  spend_characters(text.size());
  return String(text.rbegin(), text.rend());
}

List split_from_right(StringView text, const Value& separator, std::int64_t limit) {
  List parts = split(reversed(text).string(),
                     is_absent(separator) ? separator : reversed(separator.string()), limit);
  for (Value& part : parts.items) part = reversed(part.string());
  std::ranges::reverse(parts.items);
  return parts;
}

List split_lines(StringView text) {
  spend_characters(text.size());
  List lines;
  while (!text.empty()) {
    const StringView line =
        text.substr(0, text.find_first_of(U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"));
    lines.items.emplace_back(line);
    text.remove_prefix(line.size());
    text.remove_prefix(std::min<std::size_t>(text.starts_with(U"\r\n") ? 2 : 1, text.size()));
  }
  return lines;
}

String replace(StringView text, StringView old, StringView replacement, std::int64_t limit) {
  String result;
  std::size_t done = 0;
  // An empty string is found before each character, and at the end.
  for (std::size_t at = find(text, old), count = 0;
       at != text.npos && (limit < 0 || count < static_cast<std::size_t>(limit)); ++count) {
    append(result, text.substr(done, at - done));
    append(result, replacement);
    done = at + old.size();
    at = find(text, old, std::max(done, at + 1));
  }
  append(result, text.substr(done));
  return result;
}

/// `name` is "lower", "upper", "capitalize" or "title". Each character changes on its own.
String change_case(StringView text, std::string_view name) {
  String result;
  bool starts_word = true;
  for (const char32_t character : text) {
    const char32_t lower = unicode::lowercase(code_of(character));
    const auto upper =
        static_cast<char32_t>(utf8proc_toupper(static_cast<utf8proc_int32_t>(code_of(character))));
    const bool raised = name == "upper" || (name != "lower" && starts_word);
    const char32_t mark = character & input_mark;
    if (raised && code_of(character) == U'ß') {
      append(result, String{U'S' | mark, (name == "upper" ? U'S' : U's') | mark});
    } else {
      append(result, String{(raised ? upper : lower) | mark});
    }
    starts_word = name == "title" && lower == upper;
  }
  return result;
}

bool has_affix(StringView text, const Value& affixes, bool at_start) {
  const std::vector<Value> all = affixes.is<List>() ? affixes.items() : std::vector{affixes};
  return std::ranges::any_of(all, [&](const Value& affix) {
    spend_characters(affix.string().size());
    return at_start ? text.starts_with(affix.string()) : text.ends_with(affix.string());
  });
}

/// Only with fields that are empty, or a name or number alone.
String format(StringView text, const Arguments& arguments) {
  String result;
  std::size_t next = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const StringView rest = text.substr(at);
    if (rest.starts_with(U"{{") || rest.starts_with(U"}}")) ++at;
    if (!rest.starts_with(U'{') || rest.starts_with(U"{{")) {
      append(result, rest.substr(0, 1));
      continue;
    }
    const StringView field = rest.substr(1, rest.find(U'}') - 1);
    at += field.size() + 1;
    spend_steps(field.size() + arguments.named.size());
    const std::string key = to_utf8(field);
    const bool is_digit = key.size() == 1 && key[0] >= '0' && key[0] <= '9';
    const std::size_t index = key.empty() ? next++ : is_digit ? key[0] - '0' : SIZE_MAX;
    const auto named =
        std::ranges::find(arguments.named, key, [](const auto& a) { return a.first; });
    if (index >= arguments.positional.size() && named == arguments.named.end()) {
      fail<UnsupportedError>("the field '{:.40}' of str.format is missing or not supported", key);
    }
    append(result,
           to_string(named == arguments.named.end() ? arguments.positional[index] : named->second));
  }
  return result;
}

std::int64_t limit_of(const Value& count) { return is_absent(count) ? -1 : count.integer(); }

}  // namespace

bool is_string_method(std::string_view name) {
  constexpr std::string_view names =
      " capitalize casefold center count encode endswith expandtabs find format format_map index "
      "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable "
      "isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix "
      "removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines "
      "startswith strip swapcase title translate upper zfill ";
  return name.find(' ') == name.npos && names.find(fmt::format(" {} ", name)) != names.npos;
}

Value call_string_method(StringView text, std::string_view name, const Arguments& arguments) {
  const auto only_argument = [&] { return arguments.bind({""})[0]; };
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return strip(text, only_argument(), name != "rstrip", name != "lstrip");
  }
  if (name == "startswith" || name == "endswith") {
    return has_affix(text, only_argument(), name == "startswith");
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const bool at_start = name == "removeprefix";
    const Value affix = only_argument();
    const std::size_t length = has_affix(text, affix, at_start) ? affix.string().size() : 0;
    return text.substr(at_start ? length : 0, text.size() - length);
  }
  if (name == "split" || name == "rsplit") {
    const std::vector<Value> given = arguments.bind({"sep", "maxsplit"});
    return (name == "split" ? split : split_from_right)(text, given[0], limit_of(given[1]));
  }
  if (name == "splitlines") {
    arguments.bind({});
    return split_lines(text);
  }
  if (name == "replace") {
    const std::vector<Value> given = arguments.bind({"old", "new", "count"});
    return replace(text, given[0].string(), given[1].string(), limit_of(given[2]));
  }
  if (name == "lower" || name == "upper" || name == "capitalize" || name == "title") {
    arguments.bind({});
    return change_case(text, name);
  }
  if (name == "find") {
    const std::size_t at = find(text, only_argument().string());
    return at == text.npos ? std::int64_t{-1} : static_cast<std::int64_t>(at);
  }
  if (name == "count") return std::ssize(split(text, only_argument().string(), -1).items) - 1;
  if (name == "join") {
    String result;
    StringView separator;
    for (const Value& item : only_argument().items()) {
      append(result, std::exchange(separator, text));
      append(result, item.string());
    }
    return result;
  }
  if (name == "format") return format(text, arguments);
  fail<UnsupportedError>("the method '{}' of a string is not supported", name);
}

}  // namespace tenslet::models::jinja
