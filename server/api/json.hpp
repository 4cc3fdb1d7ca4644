// Reads a request's JSON, with errors that name the field.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "http/message.hpp"

namespace tenslet::server {

/// A schema's properties are generated in their order, and templates write tools in theirs.
using Json = nlohmann::ordered_json;

/// A value in a request. One that is absent reads as null, and so do its members. Reading takes a
/// value out, so what is left at the end is what the server does not know. Whatever is wrong is
/// thrown as an HttpError.
class Field {
 public:
  /// Parses a text, within the limits on nesting and on the number of values.
  static Field parse(std::string_view text, std::string path = {});
  Field(Json value, std::string path) : value_(std::move(value)), path_(std::move(path)) {}

  explicit operator bool() const { return !value_.is_null(); }
  const Json& json() const { return value_; }
  /// Such as "messages[0].content".
  const std::string& path() const { return path_; }

  Field take(std::string_view member);
  /// Throws if it is null.
  Field need(std::string_view member);
  /// For members that cannot change an answer.
  void ignore(std::initializer_list<std::string_view> members);
  /// For a member that is not implemented, but for the one value that changes nothing.
  void allow_only(std::string_view member, const Json& neutral);
  /// Refuses any member that has not been taken, and is not null.
  void refuse_rest() const;

  // Each of these gives nothing for null.

  std::optional<bool> boolean() const;
  std::optional<std::int64_t> integer(
      std::int64_t least, std::int64_t most = std::numeric_limits<std::int64_t>::max()) const;
  std::optional<double> number(double least, double most) const;
  std::optional<std::string> string();
  std::optional<std::string> one_of(std::initializer_list<std::string_view> choices);
  std::vector<Field> elements(std::int64_t most);
  /// A string, or a list of them.
  std::vector<std::string> strings(std::int64_t most);

  /// Says that it "must be" something else.
  [[noreturn]] void reject(std::string_view expected) const;
  /// Says what is wrong with it.
  [[noreturn]] void fail(std::string_view fault, const std::string& code = "invalid_value") const;
  /// Says that it is not implemented, and then any `advice`.
  [[noreturn]] void refuse(std::string_view advice = {}) const;

 private:
  std::string path_of(std::string_view member) const;

  Json value_;
  std::string path_;
};

/// Enough of a client's text to know it by in a message.
std::string_view clipped(std::string_view text);

/// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string text_of(const Json& value);

}  // namespace tenslet::server
