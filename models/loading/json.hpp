// Typed reading of a checkpoint's JSON files, with errors that name the file and the key.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/checkpoint.hpp>

namespace tenslet::models {

/// The most values in a file of settings, several of which are held at once.
inline constexpr std::int64_t max_setting_values = 1'000'000;
/// The most in a list of tokens, tensors or files. The largest tokenizers in use have about two
/// million.
inline constexpr std::int64_t max_list_values = 4'000'000;

/// A value in a file. One that is absent reads as null, and so do its members. Asking for a type
/// that it does not have throws FileError.
class Json {
 public:
  /// Null, of no file.
  Json();
  explicit Json(const std::filesystem::path& path, std::int64_t max_values = max_setting_values);
  /// A value that is not in a file. `name` stands for one in messages.
  static Json of(nlohmann::json value, std::string name);
  /// Null if the checkpoint has no such file. A GGUF file has those that its metadata stand for.
  static Json if_present(const Checkpoint& checkpoint, const std::string& file,
                         std::int64_t max_values = max_setting_values);
  /// Throws FileError if it has none.
  static Json required(const Checkpoint& checkpoint, const std::string& file,
                       std::int64_t max_values = max_setting_values);

  Json operator[](const std::string& key) const;
  std::vector<Json> elements() const;
  void for_each_member(const std::function<void(const std::string&, const Json&)>& visit) const;

  bool is_null() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  /// Python's truth: anything but null, false, zero, "", [] and {}.
  bool is_set() const;

  const std::string& string() const;
  std::int64_t integer(std::int64_t low, std::int64_t high = INT32_MAX) const;
  double number() const;
  bool boolean() const;

  std::string string_or(const std::string& fallback) const;
  bool boolean_or(bool fallback) const;

  /// Refuses anything but null and these strings.
  void allow_only(std::initializer_list<std::string_view> supported) const;
  /// Refuses anything that is set.
  void allow_only_unset() const;

  /// Throws an UnsupportedError that shows the value, and ends with `advice`.
  [[noreturn]] void refuse(std::string_view advice = "") const;
  /// Throws a FileError that says what the value should have been.
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  struct Document;

  Json child(const nlohmann::json& value, std::string key) const;
  std::string subject() const;
  std::string preview() const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  /// The way here from the root: "model.vocab".
  std::string key_;
};

}  // namespace tenslet::models
