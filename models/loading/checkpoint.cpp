#include <nlohmann/json.hpp>

#include <algorithm>
#include <climits>
#include <fstream>
#include <set>
#include <utility>

#include <tenslet/models/checkpoint.hpp>

#include "fail.hpp"
#include "gguf/model.hpp"
#include "loading/json.hpp"
#include "loading/packed_weights.hpp"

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

Checkpoint::Finder files_in(const fs::path& folder) {
  return [folder](const std::string& file) -> std::optional<fs::path> {
    // A dangling link, or a file that cannot be examined, is for its reader to report. Taking it
    // for an absent one would silently change the model.
    std::error_code ignored;
    if (fs::symlink_status(folder / file, ignored).type() == fs::file_type::not_found) return {};
    return folder / file;
  };
}

/// Some tools keep such files under names without an extension.
bool is_gguf_file(const fs::path& path) {
  if (path.extension() == ".gguf") return true;
  std::error_code ignored;
  std::string start(4, '\0');
  if (fs::is_regular_file(path, ignored)) std::ifstream(path).read(start.data(), std::ssize(start));
  return start == "GGUF";
}

std::optional<fs::path> no_files(const std::string& /*file*/) { return {}; }

}  // namespace

Checkpoint::Checkpoint(const fs::path& path) : name_(path.string()), finder_(files_in(path)) {
  std::error_code error;
  if (fs::is_directory(path, error)) return;
  if (!is_gguf_file(path)) {
    fail<FileError>("{}: is not a model's folder, nor a GGUF file{}", name_,
                    error ? ": " + error.message() : "");
  }
  if (error) fail<FileError>("{}: cannot open it: {}", name_, error.message());
  const fs::path folder = path.parent_path();
  const Checkpoint parent(folder.empty() ? "." : folder.string(), files_in(folder));
  gguf_ = std::make_shared<GgufModel>(name_, parent, path.filename());
  finder_ = no_files;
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

Checkpoint Checkpoint::gguf_file(const std::string& file) const {
  Checkpoint model(fmt::format("{}/{}", name_, file), no_files);
  model.gguf_ = std::make_shared<GgufModel>(model.name_, *this, file);
  return model;
}

std::string Checkpoint::model_type() const {
  return Json::if_present(*this, "config.json")["model_type"].string_or("");
}

std::unique_ptr<WeightReader> Checkpoint::open_weights() const {
  if (gguf_) return gguf::open_weights(gguf_);
  const Json config = Json::if_present(*this, "config.json");
  const bool is_packed = config["quantization_config"].is_set();
  if (is_packed) require_supported_quantization(config);
  auto stored = std::make_unique<SafetensorsWeights>(find_weights(*this));
  if (!is_packed) return stored;
  return unpacking_reader(name_, config, std::move(stored));
}

NamedTensors Checkpoint::load_weights(Device device) const {
  const std::unique_ptr<WeightReader> reader = open_weights();
  NamedTensors weights;
  for (const auto& [name, info] : reader->tensors()) weights[name] = reader->read(name).to(device);
  return weights;
}

// These two are here because the hub's library compiles json.cpp without the rest.

Json Json::if_present(const Checkpoint& checkpoint, const std::string& file,
                      std::int64_t max_values) {
  if (const GgufModel* model = checkpoint.gguf()) return of(model->json_file(file), model->name());
  const auto path = checkpoint.find(file);
  return path ? Json(*path, max_values) : Json();
}

Json Json::required(const Checkpoint& checkpoint, const std::string& file,
                    std::int64_t max_values) {
  if (checkpoint.gguf() == nullptr) return Json(checkpoint.require(file), max_values);
  Json made = if_present(checkpoint, file);
  if (made.is_null())
    fail<FileError>("{}: has nothing that stands for {}", checkpoint.name(), file);
  return made;
}

}  // namespace tenslet::models
