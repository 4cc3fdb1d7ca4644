#include "gguf/model.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <utility>
#include <variant>

#include "gguf/tokenizer.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

bool is_valid(const GgufValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) {
    return utf8::valid_length(*text) == text->size();
  }
  const auto* real = std::get_if<double>(&value);
  return real == nullptr || std::isfinite(*real);
}

bool is_long_list(const std::string& key, const GgufValue& value) {
  return std::holds_alternative<std::vector<std::string>>(value) || key == gguf::scores_key ||
         key == gguf::token_types_key;
}

Json metadata_of(const GgufReader& part, const std::string& name) {
  auto object = nlohmann::json::object();
  for (const auto& [key, value] : part.metadata()) {
    if (is_long_list(key, value)) continue;
    if (is_valid(value)) {
      nlohmann::json& member = object[key];
      std::visit([&](const auto& held) { member = held; }, value);
    } else if (!key.starts_with("general.")) {
      // Those only describe the model, as its author's name does.
      fail<FileError>("{}: is damaged: {:.200} is not UTF-8, or not a finite number", name, key);
    }
  }
  return Json::of(std::move(object), name);
}

/// The parts are named as in "model-00002-of-00003.gguf".
std::string part_suffix(std::int64_t number, std::int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", number + 1, count);
}

}  // namespace

GgufModel::GgufModel(std::string name, const Checkpoint& folder, const std::string& file)
    : name_(std::move(name)), paths_{folder.require(file)}, parts_{GgufReader(paths_.front())} {
  metadata_ = metadata_of(parts_.front(), name_);
  if (metadata_["split.count"].is_set()) open_parts(folder, file);
  for (const GgufReader& part : parts_) {
    for (const auto& [tensor, info] : part.tensors()) {
      if (!tensors_.emplace(tensor, info).second) {
        fail<FileError>("{}: two of its parts hold tensor '{:.200}'", name_, tensor);
      }
      owners_.emplace(tensor, part);
    }
  }
}

void GgufModel::open_parts(const Checkpoint& folder, const std::string& file) {
  const std::int64_t count = metadata_["split.count"].integer(1, max_gguf_parts);
  if (count == 1) return;
  const std::int64_t given = metadata_["split.no"].integer(0, count - 1);
  const std::int64_t tensors = metadata_["split.tensors.count"].integer(0, max_gguf_entries);
  const std::string suffix = part_suffix(given, count);
  if (!file.ends_with(suffix)) {
    fail<FileError>("{}: is part {} of {}, so its name must end in {} for the others to be found",
                    name_, given + 1, count, suffix);
  }
  const std::string stem = file.substr(0, file.size() - suffix.size());
  const GgufReader opened = std::exchange(parts_, {}).front();
  std::int64_t found = 0;
  for (std::int64_t number = 0; number < count; ++number) {
    const std::string name = stem + part_suffix(number, count);
    if (number != given) paths_.push_back(folder.require(name));
    parts_.push_back(number == given ? opened : GgufReader(paths_.back()));
    const Json stated = metadata_of(parts_.back(), name);
    found += std::ssize(parts_.back().tensors());
    if (stated["split.no"].integer(0) != number || stated["split.count"].integer(0) != count ||
        found > tensors || (number == count - 1 && found < tensors)) {
      fail<FileError>("{}: {} is not one of its {} parts, which have {} tensors in all", name_,
                      name, count, tensors);
    }
  }
  metadata_ = metadata_of(parts_.front(), name_);
}

bool GgufModel::is_quantized() const {
  return std::ranges::any_of(tensors_, [](const auto& entry) {
    return std::holds_alternative<WeightFormat>(entry.second.type);
  });
}

nlohmann::json GgufModel::json_file(const std::string& file) const {
  if (file == "config.json") return gguf::read_config(*this);
  if (file == "generation_config.json") return gguf::read_generation_config(*this);
  if (!gguf::has_tokenizer(*this)) return {};
  if (file == "tokenizer_config.json") return gguf::StoredTokenizer(*this).config();
  if (file == "tokenizer.json") return gguf::StoredTokenizer(*this).whole_json();
  return {};
}

}  // namespace tenslet::models
