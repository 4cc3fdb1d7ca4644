#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <tenslet/export.hpp>
#include <tenslet/io.hpp>
#include <tenslet/quantized_layers.hpp>

namespace tenslet::models {

/// A checkpoint's tensors, whatever the format of their files. Only reading takes memory for one,
/// and several threads may read at once.
class TENSLET_API WeightReader {
 public:
  virtual ~WeightReader() = default;

  /// A quantized matrix is listed as the floats [out, in] that it stands for.
  virtual const TensorInfos& tensors() const = 0;
  /// On the CPU, and in floats if it is quantized. Throws FileError.
  virtual Tensor read(const std::string& name) = 0;

  /// About how much memory a matrix takes if it stays quantized. Nothing unless it is stored so.
  virtual std::optional<std::int64_t> quantized_bytes(const std::string& /*name*/) const {
    return {};
  }
  /// A matrix as it is stored, quantized or not, on the CPU. Throws FileError.
  virtual nn::WeightPart read_matrix(const std::string& name) { return {read(name)}; }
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
