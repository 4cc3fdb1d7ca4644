#include <algorithm>
#include <climits>
#include <set>

#include <tenslet/models/checkpoint.hpp>

#include "fail.hpp"
#include "loading/json.hpp"

namespace tenslet::models {
namespace {

namespace fs = std::filesystem;

class SafetensorsWeights : public WeightReader {
 public:
  explicit SafetensorsWeights(const fs::path& path) : reader_(path) {}

  const TensorInfos& tensors() const override { return reader_.tensors(); }
  Tensor read(const std::string& name) override { return reader_.read(name, "cpu"); }

 private:
  SafetensorsReader reader_;
};

/// The one file, or the index once all its shards are there.
fs::path find_weights(const Checkpoint& checkpoint) {
  if (const auto whole = checkpoint.find("model.safetensors")) return *whole;
  const auto index = checkpoint.find("model.safetensors.index.json");
  if (!index) {
    fail<FileError>(
        "{}: has no model.safetensors. A pickle such as pytorch_model.bin is not read: load the "
        "model in Python and save it again, which writes safetensors",
        checkpoint.name());
  }
  std::set<std::string> shards;
  Json(*index, max_list_values)["weight_map"].for_each_member(
      [&](const std::string&, const Json& shard) { shards.insert(shard.string()); });
  for (const std::string& shard : shards) checkpoint.require(shard);
  return *index;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder) : name_(folder.string()) {
  std::error_code error;
  if (!fs::is_directory(folder, error)) {
    fail<FileError>("{}: is not a model's folder{}", name_, error ? ": " + error.message() : "");
  }
  finder_ = [folder](const std::string& file) -> std::optional<fs::path> {
    // A dangling link, or a file that cannot be examined, is for its reader to report. Taking it
    // for an absent one would silently change the model.
    std::error_code ignored;
    if (fs::symlink_status(folder / file, ignored).type() == fs::file_type::not_found) return {};
    return folder / file;
  };
}

Checkpoint::Checkpoint(std::string name, Finder finder)
    : name_(std::move(name)), finder_(std::move(finder)) {}

std::optional<fs::path> Checkpoint::find(const std::string& file) const {
  // A path takes 50 bytes for each of its parts.
  if (file.size() >= PATH_MAX) {
    fail<FileError>("{:.200}: the name '{:.200}' is too long for a file", name_, file);
  }
  const fs::path path(file);
  if (file.find('\0') != std::string::npos || path.is_absolute() || !path.has_filename() ||
      path.filename() == "." || std::find(path.begin(), path.end(), "..") != path.end()) {
    fail<FileError>("{}: '{:.200}' is not a file inside the model's folder", name_, file);
  }
  return finder_(path.lexically_normal());
}

fs::path Checkpoint::require(const std::string& file) const {
  const std::optional<fs::path> path = find(file);
  if (!path) fail<FileError>("{}: has no {}", name_, file);
  return *path;
}

Checkpoint Checkpoint::subfolder(const std::string& folder) const {
  if (folder.empty()) return *this;
  return {name_ + "/" + folder, [parent = *this, folder](const std::string& file) {
            return parent.find(folder + "/" + file);
          }};
}

std::string Checkpoint::model_type() const {
  return Json::if_present(*this, "config.json")["model_type"].string_or("");
}

std::unique_ptr<WeightReader> Checkpoint::open_weights() const {
  return std::make_unique<SafetensorsWeights>(find_weights(*this));
}

NamedTensors Checkpoint::load_weights(Device device) const {
  return tenslet::load(find_weights(*this), device);
}

}  // namespace tenslet::models
