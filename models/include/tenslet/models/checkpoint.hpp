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

class GgufModel;

/// The files of a Hugging Face model, unconverted, or a GGUF file that stands for them. A loader
/// asks for each by name when it needs it, weights last, so a source that downloads them fetches
/// nothing needlessly.
class TENSLET_API Checkpoint {
 public:
  /// Gives the local path of a file such as "1_Pooling/config.json", or nothing if the model has
  /// no such file. The paths must lie in one folder, under those names.
  using Finder = std::function<std::optional<std::filesystem::path>(const std::string& file)>;

  /// A folder, or a file as `gguf_file` opens one. Throws FileError if it is neither.
  explicit Checkpoint(const std::filesystem::path& path);
  /// `name` stands for the model in messages.
  Checkpoint(std::string name, Finder finder);

  const std::string& name() const { return name_; }

  /// Throws FileError if `file` leads outside the model's folder.
  std::optional<std::filesystem::path> find(const std::string& file) const;
  /// Also throws FileError if it is missing.
  std::filesystem::path require(const std::string& file) const;

  /// The files below one folder of this model. An empty name gives the model itself.
  Checkpoint subfolder(const std::string& folder) const;

  /// The model in one of these files, or in all the parts of a split file if it is one of them. Its
  /// headers are read and checked at once. Throws FileError or UnsupportedError.
  Checkpoint gguf_file(const std::string& file) const;
  /// For the library's own use. Null for a folder.
  const GgufModel* gguf() const { return gguf_.get(); }

  /// What config.json says that the model is, such as "gpt2". Empty if it does not say.
  std::string model_type() const;

  /// Opens the GGUF file, model.safetensors, or the shards that model.safetensors.index.json lists.
  /// It follows config.json's quantization_config for AWQ and GPTQ, and refuses any other.
  std::unique_ptr<WeightReader> open_weights() const;
  /// Reads all of them, and quantized ones as floats.
  NamedTensors load_weights(Device device) const;

 private:
  std::string name_;
  Finder finder_;
  std::shared_ptr<const GgufModel> gguf_;
};

}  // namespace tenslet::models
