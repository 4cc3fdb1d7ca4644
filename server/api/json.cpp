#include "api/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace tenslet::server {
namespace {

constexpr std::size_t most_depth = 80;
constexpr std::int64_t most_values = 1'000'000;
constexpr std::size_t longest_quote = 100;

/// nlohmann's own builder has no limits, and takes quadratic time over an ordered object.
class Builder final : public Json::json_sax_t {
 public:
  explicit Builder(std::string path) : path_(std::move(path)) {}

  Json take_result() { return std::move(open_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string&) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t&) override { return false; }
  bool start_object(std::size_t) override { return open(); }
  bool start_array(std::size_t) override { return open(); }
  bool end_array() override { return add(close().values); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_object() override {
    auto [keys, values] = close();
    std::vector<std::string_view> sorted(keys.begin(), keys.end());
    std::ranges::sort(sorted);
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
      fail(fmt::format("has the key '{}' twice in one object", clipped(*twice)));
    }
    Json::object_t object;
    object.reserve(keys.size());
    for (std::size_t at = 0; at < keys.size(); ++at) {
      object.emplace_back(std::move(keys[at]), std::move(values[at]));
    }
    return add(std::move(object));
  }

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) override {
    fail_at(position);
  }

  [[noreturn]] void fail_at(std::size_t position) const {
    fail(fmt::format("is not JSON in UTF-8: the fault is at byte {}", position));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    std::vector<Json> values;
  };

  bool add(Json value) {
    if (++count_ > most_values) fail(fmt::format("has more than {} values", most_values));
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > most_depth) fail(fmt::format("is nested more than {} deep", most_depth));
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  [[noreturn]] void fail(std::string_view fault) const {
    Field(nullptr, path_).fail(fault, "invalid_json");
  }

  std::string path_;
  /// The first holds the result.
  std::vector<Container> open_{1};
  std::int64_t count_ = 0;
};

}  // namespace

Field Field::parse(std::string_view text, std::string path) {
  Builder builder(path);
  // The parser would take a zero byte for the end of the text.
  if (const std::size_t zero = text.find('\0'); zero != text.npos) builder.fail_at(zero + 1);
  Json::sax_parse(text, &builder);
  return {builder.take_result(), std::move(path)};
}

std::string Field::path_of(std::string_view member) const {
  return fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", clipped(member));
}

Field Field::take(std::string_view member) {
  if (*this && !value_.is_object()) reject("an object");
  const auto found = value_.find(member);
  return {found == value_.end() ? Json() : std::exchange(*found, nullptr), path_of(member)};
}

Field Field::need(std::string_view member) {
  Field field = take(member);
  if (!field) field.fail("is required", "missing_required_parameter");
  return field;
}

void Field::ignore(std::initializer_list<std::string_view> members) {
  for (const std::string_view member : members) take(member);
}

void Field::allow_only(std::string_view member, const Json& neutral) {
  const Field field = take(member);
  if (field && field.value_ != neutral) {
    field.refuse(fmt::format("It may only be {}", neutral.dump()));
  }
}

void Field::refuse_rest() const {
  for (const auto& [member, value] : value_.items()) {
    if (!value.is_null()) Field(nullptr, path_of(member)).refuse();
  }
}

std::optional<bool> Field::boolean() const {
  if (!*this) return {};
  if (!value_.is_boolean()) reject("true or false");
  return value_.get<bool>();
}

std::optional<std::int64_t> Field::integer(std::int64_t least, std::int64_t most) const {
  if (!*this) return {};
  // Some languages write 3 as 3.0.
  const double real = value_.is_number() ? value_.get<double>() : NAN;
  const bool fits = value_.is_number_float()
                        ? real == std::trunc(real) && std::abs(real) < 0x1p63
                        : value_.is_number() && (real < 0) == (value_.get<std::int64_t>() < 0);
  if (fits) {
    const auto value = value_.get<std::int64_t>();
    if (value >= least && value <= most) return value;
  }
  reject(fmt::format("an integer from {} to {}", least, most));
}

std::optional<double> Field::number(double least, double most) const {
  if (!*this) return {};
  const double value = value_.is_number() ? value_.get<double>() : NAN;
  if (!(value >= least && value <= most)) {
    reject(fmt::format("a number from {} to {}", least, most));
  }
  return value;
}

std::optional<std::string> Field::string() {
  if (!*this) return {};
  if (!value_.is_string()) reject("a string");
  return std::move(value_.get_ref<std::string&>());
}

std::optional<std::string> Field::one_of(std::initializer_list<std::string_view> choices) {
  std::optional<std::string> choice = string();
  if (!choice || std::ranges::count(choices, *choice) > 0) return choice;
  fail(fmt::format("cannot be '{}'. This server takes '{}'", clipped(*choice),
                   fmt::join(choices, "', '")),
       "unsupported_value");
}

std::vector<Field> Field::elements(std::int64_t most) {
  if (*this && (!value_.is_array() || std::cmp_greater(value_.size(), most))) {
    reject(fmt::format("a list of at most {} items", most));
  }
  std::vector<Field> fields;
  fields.reserve(value_.size());
  for (Json& element : value_) {
    fields.emplace_back(std::move(element), fmt::format("{}[{}]", path_, fields.size()));
  }
  return fields;
}

std::vector<std::string> Field::strings(std::int64_t most) {
  if (value_.is_string()) return {*string()};
  std::vector<std::string> texts;
  for (Field& element : elements(most)) {
    if (!element) element.reject("a string");
    texts.push_back(*element.string());
  }
  return texts;
}

void Field::reject(std::string_view expected) const { fail(fmt::format("must be {}", expected)); }

void Field::fail(std::string_view fault, const std::string& code) const {
  const std::string subject = path_.empty() ? "The body" : fmt::format("'{}'", path_);
  throw HttpError(400, fmt::format("{} {}.", subject, fault), path_, code);
}

void Field::refuse(std::string_view advice) const {
  fail(fmt::format("is not supported{}{}", advice.empty() ? "" : ". ", advice),
       "unsupported_parameter");
}

std::string_view clipped(std::string_view text) { return text.substr(0, longest_quote); }

std::string text_of(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tenslet::server
