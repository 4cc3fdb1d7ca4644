// Jinja's filters, tests and functions, and the attributes and methods of Python's values. One that
// is not implemented throws an UnsupportedError with its name.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.hpp"

namespace tenslet::models::jinja {

struct Arguments {
  std::vector<Value> positional{};
  std::vector<std::pair<std::string, Value>> named{};

  /// A value for each of the parameters, which is undefined for one that was not given. Throws
  /// ArgumentError if any argument is left over.
  std::vector<Value> bind(std::initializer_list<std::string_view> parameters) const;
};

/// Whether an optional argument was left out, or given as none.
inline bool is_absent(const Value& value) { return value.is<Undefined>() || value.is<None>(); }

/// `object.name`, which looks for an attribute first, and `object[key]`, which looks for an item
/// first. What is missing is undefined.
Value get_attribute(const Value& object, const std::string& name);
Value get_item(const Value& object, const Value& key);
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

bool is_string_method(std::string_view name);
Value call_string_method(StringView text, std::string_view name, const Arguments& arguments);
Value call_method(const Value& self, std::string_view name, const Arguments& arguments);

bool is_function(std::string_view name);
/// Any of them but `namespace`, which is the interpreter's.
Value call_function(std::string_view name, const Arguments& arguments);

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
/// A comparison's operator is a test too.
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

}  // namespace tenslet::models::jinja
