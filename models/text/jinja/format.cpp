#include "text/jinja/format.hpp"

#include <utf8proc.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <functional>

#include "fail.hpp"
#include "text/jinja/budget.hpp"

namespace tenslet::models::jinja {
namespace {

String number_text(const Value& value) {
  if (value.is_integer()) return from_utf8(std::to_string(value.integer()));
  const std::string text = fmt::format("{}", value.number());
  return from_utf8(text.find_first_not_of("-0123456789") == text.npos ? text + ".0" : text);
}

/// Appends `text` between quotes. `escape` gives what stands for a character, or nothing.
void append_quoted(String& out, StringView text, char32_t quote,
                   const std::function<std::string(char32_t)>& escape) {
  append(out, {&quote, 1});
  for (const char32_t character : text) {
    const char32_t code = code_of(character);
    std::string escaped = code == '\n' ? "\\n" : code == '\r' ? "\\r" : code == '\t' ? "\\t" : "";
    if (code == quote || code == '\\') escaped = {'\\', static_cast<char>(code)};
    if (escaped.empty() && (code < ' ' || code > '~')) escaped = escape(code);
    if (escaped.empty()) {
      append(out, {&character, 1});
    } else {
      append(out, from_utf8(escaped, (character & input_mark) != 0));
    }
  }
  append(out, {&quote, 1});
}

std::string python_escape(char32_t code) {
  const char category = utf8proc_category_string(static_cast<utf8proc_int32_t>(code))[0];
  const std::uint32_t number = code;
  if (category != 'C' && category != 'Z') return "";
  if (code < 0x100) return fmt::format("\\x{:02x}", number);
  return code < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

std::string json_escape(char32_t code, bool ensure_ascii) {
  const std::uint32_t number = code;
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= ' ' && !ensure_ascii) return "";
  if (code < 0x10000) return fmt::format("\\u{:04x}", number);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (number >> 10), 0xDC00 + (number & 0x3FF));
}

/// Python's `repr`.
void append_repr(String& out, const Value& value) {
  spend_steps(1);
  StringView separator;
  if (const String* text = value.get<String>()) {
    const bool prefers_double = text->find(U'\'') != text->npos && text->find(U'"') == text->npos;
    append_quoted(out, *text, prefers_double ? U'"' : U'\'', python_escape);
  } else if (const List* list = value.get<List>()) {
    const bool is_tuple = list->kind == List::Kind::tuple;
    if (!is_tuple && list->kind != List::Kind::list) {
      fail<UnsupportedError>("printing a range, a view or a generator is not supported");
    }
    append(out, is_tuple ? U"(" : U"[");
    for (const Value& item : list->items) {
      append(out, std::exchange(separator, U", "));
      append_repr(out, item);
    }
    append(out, !is_tuple ? U"]" : list->items.size() == 1 ? U",)" : U")");
  } else if (const Dict* dict = value.get<Dict>()) {
    append(out, U"{");
    for (const auto& [key, item] : *dict) {
      append(out, std::exchange(separator, U", "));
      append_repr(out, key);
      append(out, U": ");
      append_repr(out, item);
    }
    append(out, U"}");
  } else if (value.is<bool>()) {
    append(out, value.is_true() ? U"True" : U"False");
  } else if (value.is_number()) {
    append(out, number_text(value));
  } else if (value.is<None>() || value.is<Undefined>()) {
    append(out, value.is<None>() ? U"None" : U"Undefined");
  } else {
    value.reject("something to print");
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, String& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    spend_steps(1);
    if (const String* text = value.get<String>()) {
      append_quoted(out_, *text, U'"',
                    [&](char32_t code) { return json_escape(code, style_.ensure_ascii); });
    } else if (const List* list = value.get<List>()) {
      write_all(U"[", list->items, U"]", [&](const Value& item) { write(item); });
    } else if (const Dict* dict = value.get<Dict>()) {
      write_dict(*dict);
    } else if (value.is<None>()) {
      append(out_, U"null");
    } else if (value.is<bool>()) {
      append(out_, value.is_true() ? U"true" : U"false");
    } else if (!value.is_number()) {
      value.reject("something that JSON can hold");
    } else if (const double number = value.number(); !std::isfinite(number)) {
      append(out_, std::isnan(number) ? U"NaN" : number > 0 ? U"Infinity" : U"-Infinity");
    } else {
      append(out_, number_text(value));
    }
  }

 private:
  void write_dict(Dict dict) {
    if (style_.sort_keys) std::ranges::stable_sort(dict, less, &Dict::value_type::first);
    write_all(U"{", dict, U"}", [&](const Dict::value_type& member) {
      write(member.first.is<String>() ? member.first : Value(to_json(member.first, {})));
      append(out_, style_.key_separator);
      write(member.second);
    });
  }

  template <class Items, class Write>
  void write_all(StringView open, const Items& items, StringView close, const Write& write_item) {
    append(out_, open);
    ++depth_;
    StringView separator;
    for (const auto& item : items) {
      append(out_, std::exchange(separator, style_.item_separator));
      start_line();
      write_item(item);
    }
    --depth_;
    if (!items.empty()) start_line();
    append(out_, close);
  }

  void start_line() {
    if (!style_.indent) return;
    append(out_, U"\n");
    for (int level = 0; level < depth_; ++level) append(out_, *style_.indent);
  }

  const JsonStyle& style_;
  String& out_;
  int depth_ = 0;
};

/// Unlike the parser's own tree, it keeps the order of keys.
class JsonReader : public nlohmann::json::json_sax_t {
 public:
  bool null() override { return add(None()); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(std::int64_t{value}); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(from_utf8(value, /*is_input=*/true)); }
  bool key(string_t& value) override { return string(value); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override { return enter(); }
  bool start_array(std::size_t) override { return enter(); }
  bool end_array() override { return add(List{leave()}); }

  bool number_unsigned(number_unsigned_t value) override {
    if (value > INT64_MAX) return add(static_cast<double>(value));
    return add(static_cast<std::int64_t>(value));
  }

  bool end_object() override {
    const std::vector<Value> items = leave();
    Dict dict;
    for (std::size_t at = 0; at < items.size(); at += 2)
      dict.emplace_back(items[at], items[at + 1]);
    return add(std::move(dict));
  }

  bool parse_error(std::size_t position, const std::string&,
                   const nlohmann::json::exception&) override {
    fail<ArgumentError>("the JSON is not valid, at byte {}", position);
  }

  Value result() { return leave().at(0); }

 private:
  bool add(Value value) {
    spend_steps(1);
    open_.back().push_back(std::move(value));
    return true;
  }

  bool enter() {
    if (std::ssize(open_) > max_value_depth) {
      fail<ArgumentError>("the JSON nests deeper than the limit of {}", max_value_depth);
    }
    open_.emplace_back();
    return true;
  }

  std::vector<Value> leave() {
    std::vector<Value> items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  /// What the containers that have not ended hold so far. A dict's keys and values alternate.
  std::vector<std::vector<Value>> open_ = std::vector<std::vector<Value>>(1);
};

}  // namespace

String to_string(const Value& value) {
  String text;
  if (value.is<String>()) {
    append(text, value.string());
  } else if (!value.is<Undefined>()) {
    append_repr(text, value);
  }
  return text;
}

String to_json(const Value& value, const JsonStyle& style) {
  String text;
  JsonWriter(style, text).write(value);
  return text;
}

Value from_json(std::string_view text, std::string_view what) {
  try {
    spend_characters(text.size());
    JsonReader reader;
    nlohmann::json::sax_parse(text, &reader);
    return reader.result();
  } catch (const ArgumentError& error) {
    fail<ArgumentError>("{}: {}", what, error.what());
  }
}

}  // namespace tenslet::models::jinja
