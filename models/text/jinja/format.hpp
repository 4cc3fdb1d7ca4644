// Values as text, exactly as Python writes them, and JSON as values.
#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.hpp"

namespace tenslet::models::jinja {

/// Python's `str`, except that an undefined value is empty.
String to_string(const Value& value);

/// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<String> indent{};
  String item_separator = U", ";
  String key_separator = U": ";
  bool sort_keys = false;
};

String to_json(const Value& value, const JsonStyle& style);

/// All its strings are marked as input. Throws an ArgumentError that names `what` the text is.
Value from_json(std::string_view text, std::string_view what);

}  // namespace tenslet::models::jinja
