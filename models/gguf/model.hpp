// A model in GGUF, and the Hugging Face folder that it stands for. The rest of the library sees
// only that folder: its JSON files are made from the metadata, and its tensors have transformers'
// names.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/gguf.hpp>
#include <tenslet/models/checkpoint.hpp>

#include "fail.hpp"
#include "loading/json.hpp"

namespace tenslet::models {

/// Each part stays open, and may be a download.
inline constexpr std::int64_t max_gguf_parts = 256;

/// The headers of one file, or of all the parts of a split one.
class GgufModel {
 public:
  /// `file` is the whole, or any one part, in `folder`. Throws FileError or UnsupportedError.
  GgufModel(std::string name, const Checkpoint& folder, const std::string& file);

  const std::string& name() const { return name_; }
  /// Where its parts are.
  const std::vector<std::filesystem::path>& paths() const { return paths_; }

  /// Every key but the tokenizer's long lists.
  const Json& metadata() const { return metadata_; }
  /// One of those lists. Null if it is absent.
  template <class Element>
  const std::vector<Element>* list(const std::string& key) const {
    const GgufMetadata& all = parts_.front().metadata();
    const auto found = all.find(key);
    if (found == all.end()) return nullptr;
    if (const auto* values = std::get_if<std::vector<Element>>(&found->second)) return values;
    fail<FileError>("{}: is damaged: {} has the wrong type", name_, key);
  }

  /// Under the file's own names.
  const GgufTensorInfos& tensors() const { return tensors_; }
  const GgufReader& part_with(const std::string& tensor) const { return owners_.at(tensor); }
  bool is_quantized() const;

  /// What the folder would hold under a name such as "config.json", or null.
  nlohmann::json json_file(const std::string& file) const;

 private:
  void open_parts(const Checkpoint& folder, const std::string& file);

  std::string name_;
  std::vector<std::filesystem::path> paths_;
  std::vector<GgufReader> parts_;
  Json metadata_;
  GgufTensorInfos tensors_;
  std::map<std::string, GgufReader> owners_;
};

namespace gguf {

/// config.json. Throws an UnsupportedError that names an architecture or a key that it cannot hold.
nlohmann::json read_config(const GgufModel& model);
/// generation_config.json.
nlohmann::json read_generation_config(const GgufModel& model);

std::unique_ptr<WeightReader> open_weights(std::shared_ptr<const GgufModel> model);

}  // namespace gguf
}  // namespace tenslet::models
