#include "loading/json.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

#include <tenslet/files.hpp>

#include "fail.hpp"
#include "loading/text_file.hpp"

namespace tenslet::models {
namespace {

const nlohmann::json& null_value() {
  static const nlohmann::json null;
  return null;
}

/// The way to a member. Each of its own members copies this, so a long key is cut short.
std::string member_key(const std::string& parent, const std::string& key) {
  constexpr std::size_t longest = 100;
  const std::string shown = key.size() > longest ? fmt::format("{:.25}...", key) : key;
  return parent.empty() ? shown : parent + "." + shown;
}

}  // namespace

struct Json::Document {
  std::string file;
  nlohmann::json root;
};

Json::Json() : value_(&null_value()) {}

Json::Json(const std::filesystem::path& path, std::int64_t max_values) {
  auto document = std::make_shared<Document>();
  document->file = path.string();
  try {
    document->root = nlohmann::json::parse(
        bounded_json(read_text_file(path), document->file, {.values = max_values}));
  } catch (const nlohmann::json::exception& error) {
    // What comes before the bracket is the parser's own code for the error.
    const std::string_view reason = error.what();
    fail<FileError>("{}: is not valid JSON:{:.300}", document->file,
                    reason.substr(reason.find(']') + 1));
  }
  value_ = &document->root;
  document_ = std::move(document);
}

Json Json::of(nlohmann::json value, std::string name) {
  Json result;
  result.document_ = std::make_shared<Document>(Document{std::move(name), std::move(value)});
  result.value_ = &result.document_->root;
  return result;
}

Json Json::child(const nlohmann::json& value, std::string key) const {
  Json result;
  result.document_ = document_;
  result.value_ = &value;
  result.key_ = std::move(key);
  return result;
}

Json Json::operator[](const std::string& key) const {
  if (!is_null() && !value_->is_object()) reject("an object");
  const auto found = value_->find(key);
  return child(found == value_->end() ? null_value() : *found, member_key(key_, key));
}

std::vector<Json> Json::elements() const {
  if (!is_null() && !is_array()) reject("a list");
  std::vector<Json> elements;
  for (const nlohmann::json& element : *value_) {
    elements.push_back(child(element, fmt::format("{}[{}]", key_, elements.size())));
  }
  return elements;
}

void Json::for_each_member(
    const std::function<void(const std::string&, const Json&)>& visit) const {
  if (is_null()) return;
  if (!value_->is_object()) reject("an object");
  for (const auto& [key, value] : value_->items()) visit(key, child(value, member_key(key_, key)));
}

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_number() const { return value_->is_number(); }

bool Json::is_string() const { return value_->is_string(); }
bool Json::is_array() const { return value_->is_array(); }

bool Json::is_set() const {
  if (value_->is_boolean()) return boolean();
  if (value_->is_number()) return number() != 0;
  return is_string() ? !string().empty() : !value_->empty();
}

const std::string& Json::string() const {
  if (!is_string()) reject("a string");
  return value_->get_ref<const std::string&>();
}

std::int64_t Json::integer(std::int64_t low, std::int64_t high) const {
  if (!value_->is_number() || number() != std::trunc(number()) ||
      number() < static_cast<double>(low) || number() > static_cast<double>(high)) {
    reject(fmt::format("an integer from {} to {}", low, high));
  }
  return value_->get<std::int64_t>();
}

double Json::number() const {
  if (!value_->is_number()) reject("a number");
  return value_->get<double>();
}

bool Json::boolean() const {
  if (!value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

std::string Json::string_or(const std::string& fallback) const {
  return is_null() ? fallback : string();
}

bool Json::boolean_or(bool fallback) const { return is_null() ? fallback : boolean(); }

void Json::allow_only(std::initializer_list<std::string_view> supported) const {
  if (is_null() || (is_string() && std::ranges::count(supported, string()) > 0)) return;
  refuse(fmt::format(" (supported: {})", fmt::join(supported, ", ")));
}

void Json::allow_only_unset() const {
  if (is_set()) refuse();
}

void Json::refuse(std::string_view advice) const {
  fail<UnsupportedError>("{} is {}, which is not supported{}", subject(), preview(), advice);
}

void Json::reject(std::string_view expected) const {
  fail<FileError>("{} should be {}, but is {}", subject(), expected, preview());
}

std::string Json::subject() const {
  return fmt::format("{}: {}", document_ ? document_->file : "checkpoint",
                     key_.empty() ? "the whole" : key_);
}

std::string Json::preview() const {
  if (is_null()) return "missing";
  if (value_->is_structured()) return is_array() ? "a list" : "an object";
  return fmt::format("{:.200}", value_->dump());
}

}  // namespace tenslet::models
