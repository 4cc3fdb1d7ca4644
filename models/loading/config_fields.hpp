// A family lists the fields of its config.json once, and that list both reads and writes the file.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/io.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/ops.hpp>

#include "loading/json.hpp"

namespace tenslet::models {

/// Other sizes are held to the weights before they cost anything. Layers cost memory in being
/// listed.
inline constexpr std::int64_t max_layers = 1024;

/// Each method overwrites its value if the file has that key, and then notes the value as a
/// setting. With no file, it only notes. Errors name the file and the key.
class ConfigFields {
 public:
  explicit ConfigFields(Json file = {}) : file_(std::move(file)) {}

  /// Also refuses what no family supports, such as code that comes with the model in place
  /// of the architecture. A quantization_config is for the reader of the weights to check, if they
  /// `may_be_quantized`.
  void model_type(std::string_view type, std::string_view architecture,
                  bool may_be_quantized = false);

  void size(const std::string& key, std::int64_t& value, std::int64_t limit = INT32_MAX);
  /// A null in the file empties it.
  void size(const std::string& key, std::optional<std::int64_t>& value);
  void sizes(const std::string& key, std::vector<std::int64_t>& values, std::int64_t least,
             std::int64_t limit);
  /// A number of attention heads, which must divide `width`.
  void heads(const std::string& key, std::int64_t& value, std::int64_t width);
  /// From 0 to 1.
  void fraction(const std::string& key, double& value);
  void fraction(const std::string& key, float& value);
  void flag(const std::string& key, bool& value);
  /// One of two words.
  void choice(const std::string& key, bool& value, std::string_view if_true,
              std::string_view if_false);
  void gelu(const std::string& key, Approximate& value);
  void token(const std::string& key, std::optional<std::int32_t>& value);
  /// One token, or a list of them.
  void tokens(const std::string& key, std::vector<std::int32_t>& values);
  /// id2label and label2id.
  void labels(std::vector<std::string>& names);
  /// And problem_type.
  void labels(std::vector<std::string>& names, bool& multi_label);

  void refuse_if_set(std::initializer_list<const char*> keys) const;
  void refuse_if_false(std::initializer_list<const char*> keys) const;

  /// Only notes a setting.
  void set(const std::string& key, const nlohmann::json& value);

  bool has_file() const { return !file_.is_null(); }
  /// Even as a null.
  bool has(const std::string& key) const;
  Json operator[](const std::string& key) const { return file_[key]; }
  /// From each key to its value as JSON.
  const Metadata& settings() const { return settings_; }

 private:
  template <class Value>
  void note(const std::string& key, const Value& value);

  Json file_;
  Metadata settings_;
};

template <class Config>
Config read_config(const Checkpoint& checkpoint, void (*list)(ConfigFields&, Config&)) {
  ConfigFields fields(Json(checkpoint.require("config.json")));
  Config config;
  list(fields, config);
  return config;
}

template <class Config>
// NOLINTNEXTLINE(performance-unnecessary-value-param): `list` takes one that it may change.
Metadata settings_of(Config config, void (*list)(ConfigFields&, Config&)) {
  ConfigFields fields;
  list(fields, config);
  return fields.settings();
}

}  // namespace tenslet::models
