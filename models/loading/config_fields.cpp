#include "loading/config_fields.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <charconv>
#include <map>

#include "fail.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t max_labels = 1 << 20;

std::int32_t token_in(const Json& id) { return static_cast<std::int32_t>(id.integer(0)); }

void read_labels(const Json& file, std::vector<std::string>& labels) {
  const Json names = file["id2label"];
  if (names.is_null()) {
    if (file["num_labels"].is_null()) return;
    labels.resize(file["num_labels"].integer(1, max_labels));
    for (std::size_t at = 0; at < labels.size(); ++at) labels[at] = fmt::format("LABEL_{}", at);
    return;
  }
  labels.clear();
  names.for_each_member([&](const std::string&, const Json&) {
    labels.push_back(names[std::to_string(labels.size())].string());
  });
  if (labels.empty()) names.reject("a name for each label");
}

}  // namespace

template <class Value>
void ConfigFields::note(const std::string& key, const Value& value) {
  try {
    settings_[key] = nlohmann::json(value).dump();
  } catch (const nlohmann::json::type_error&) {
    fail<ArgumentError>("config.json cannot hold {}, which is not UTF-8", key);
  }
}

void ConfigFields::model_type(std::string_view type, std::string_view architecture,
                              bool may_be_quantized) {
  file_["model_type"].allow_only({type});
  // Phi-3's folders still hold the code that has since become transformers' own. Those of its
  // fine-tunes point to that code, as "owner/name--module.Class".
  const std::string code = file_["auto_map"]["AutoModelForCausalLM"].string_or("");
  const std::string usual = fmt::format("modeling_{}.{}", type, architecture);
  if (code != usual && !code.ends_with(fmt::format("--{}", usual))) refuse_if_set({"auto_map"});
  refuse_if_set({"pruned_heads"});
  if (!may_be_quantized) refuse_if_set({"quantization_config"});
  note("model_type", type);
  note("architectures", std::vector{architecture});
}

void ConfigFields::size(const std::string& key, std::int64_t& value, std::int64_t limit) {
  if (!file_[key].is_null()) value = file_[key].integer(1, limit);
  note(key, value);
}

void ConfigFields::size(const std::string& key, std::optional<std::int64_t>& value) {
  if (has(key)) value = file_[key].is_null() ? std::nullopt : std::optional(file_[key].integer(1));
  note(key, value ? nlohmann::json(*value) : nlohmann::json());
}

void ConfigFields::sizes(const std::string& key, std::vector<std::int64_t>& values,
                         std::int64_t least, std::int64_t limit) {
  if (const Json list = file_[key]; !list.is_null()) {
    values.clear();
    for (const Json& value : list.elements()) values.push_back(value.integer(least, limit));
    if (values.empty()) list.reject("a list of one or more numbers");
  }
  note(key, values);
}

void ConfigFields::heads(const std::string& key, std::int64_t& value, std::int64_t width) {
  size(key, value);
  if (width % value != 0) file_[key].reject(fmt::format("a divisor of the width, {}", width));
}

void ConfigFields::fraction(const std::string& key, double& value) {
  if (!file_[key].is_null()) {
    value = file_[key].number();
    if (value < 0 || value > 1) file_[key].reject("from 0 to 1");
  }
  note(key, value);
}

void ConfigFields::fraction(const std::string& key, float& value) {
  double wide = value;
  fraction(key, wide);
  value = static_cast<float>(wide);
  // As a double, 1e-5F would be spelled 9.99999974e-06.
  const std::string shortest = fmt::format("{}", value);
  std::from_chars(shortest.data(), shortest.data() + shortest.size(), wide);
  note(key, wide);
}

void ConfigFields::flag(const std::string& key, bool& value) {
  value = file_[key].boolean_or(value);
  note(key, value);
}

void ConfigFields::choice(const std::string& key, bool& value, std::string_view if_true,
                          std::string_view if_false) {
  file_[key].allow_only({if_true, if_false});
  if (!file_[key].is_null()) value = file_[key].string() == if_true;
  note(key, value ? if_true : if_false);
}

void ConfigFields::gelu(const std::string& key, Approximate& value) {
  const Json name = file_[key];
  name.allow_only({"gelu", "gelu_python", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  if (!name.is_null()) {
    const bool is_exact = name.string() == "gelu" || name.string() == "gelu_python";
    value = is_exact ? Approximate::none : Approximate::tanh;
  }
  note(key, std::string(value == Approximate::none ? "gelu" : "gelu_new"));
}

void ConfigFields::token(const std::string& key, std::optional<std::int32_t>& value) {
  if (!file_[key].is_null()) value = token_in(file_[key]);
  note(key, value ? nlohmann::json(*value) : nlohmann::json());
}

void ConfigFields::tokens(const std::string& key, std::vector<std::int32_t>& values) {
  if (const Json ids = file_[key]; !ids.is_null()) {
    values.clear();
    for (const Json& id : ids.is_array() ? ids.elements() : std::vector{ids}) {
      values.push_back(token_in(id));
    }
  }
  if (values.size() > 1) return note(key, values);
  note(key, values.empty() ? nlohmann::json() : nlohmann::json(values.front()));
}

void ConfigFields::labels(std::vector<std::string>& names, bool& multi_label) {
  choice("problem_type", multi_label, "multi_label_classification", "single_label_classification");
  // Left open, transformers picks the loss by the number of labels.
  if (!multi_label) settings_.erase("problem_type");
  labels(names);
}

void ConfigFields::labels(std::vector<std::string>& names) {
  read_labels(file_, names);
  std::map<std::string, std::string> by_id;
  std::map<std::string, std::size_t> by_name;
  for (std::size_t id = 0; id < names.size(); ++id) {
    by_id[std::to_string(id)] = names[id];
    by_name[names[id]] = id;
  }
  note("id2label", by_id);
  note("label2id", by_name);
}

void ConfigFields::set(const std::string& key, const nlohmann::json& value) { note(key, value); }

bool ConfigFields::has(const std::string& key) const {
  bool found = false;
  file_.for_each_member([&](const std::string& member, const Json&) { found |= member == key; });
  return found;
}

void ConfigFields::refuse_if_set(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) file_[key].allow_only_unset();
}

void ConfigFields::refuse_if_false(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    if (!file_[key].boolean_or(true)) file_[key].refuse();
  }
}

}  // namespace tenslet::models
