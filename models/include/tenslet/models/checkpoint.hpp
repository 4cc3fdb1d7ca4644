#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <tenslet/export.hpp>
#include <tenslet/io.hpp>

namespace tenslet::models {

/// A checkpoint's tensors, whatever the format of their files. Only `read` takes memory for one.
class TENSLET_API WeightReader {
 public:
  virtual ~WeightReader() = default;

  virtual const TensorInfos& tensors() const = 0;
  /// On the CPU. Throws FileError.
  virtual Tensor read(const std::string& name) = 0;
};

/// The files of a Hugging Face model, unconverted. A loader asks for each by name when it needs it,
/// weights last, so a source that downloads them fetches nothing needlessly.
class TENSLET_API Checkpoint {
 public:
  /// Gives the local path of a file such as "1_Pooling/config.json", or nothing if the model has
  /// no such file. The paths must lie in one folder, under those names.
  using Finder = std::function<std::optional<std::filesystem::path>(const std::string& file)>;

  /// Throws FileError if `folder` is not one.
  explicit Checkpoint(const std::filesystem::path& folder);
  /// `name` stands for the model in messages.
  Checkpoint(std::string name, Finder finder);

  const std::string& name() const { return name_; }

  /// Throws FileError if `file` leads outside the model's folder.
  std::optional<std::filesystem::path> find(const std::string& file) const;
  /// Also throws FileError if it is missing.
  std::filesystem::path require(const std::string& file) const;

  /// The files below one folder of this model. An empty name gives the model itself.
  Checkpoint subfolder(const std::string& folder) const;

  /// What config.json says that the model is, such as "gpt2". Empty if it does not say.
  std::string model_type() const;

  /// Opens model.safetensors, or the shards that model.safetensors.index.json lists.
  std::unique_ptr<WeightReader> open_weights() const;
  /// Reads all of them.
  NamedTensors load_weights(Device device) const;

 private:
  std::string name_;
  Finder finder_;
};

}  // namespace tenslet::models
