// What every model is, and the way to open one without knowing its family.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/models/weights.hpp>
#include <tenslet/nn.hpp>
#include <tenslet/stored_layers.hpp>
#include <tenslet/weight_format.hpp>

namespace tenslet::models {

/// What a model's folder holds, by each file's path inside it.
struct TENSLET_API ModelFiles {
  std::map<std::string, std::string> contents{};
  /// Of the safetensors files.
  std::map<std::string, NamedTensors> weights{};
  /// Why a file that came with the model could not be read, for each such file.
  std::vector<std::string> lost{};
  /// The tensors of heads for other tasks, which its checkpoint had and `weights` lack.
  std::vector<std::string> heads{};

  /// Writes them all before any takes its place, so a failure leaves the folder as it was. Throws
  /// FileError if the folder holds another model, one of whose files would be taken for this one's,
  /// or holds one of the `heads`. If any was `lost`, throws FileError once the rest are in place.
  void save(const std::filesystem::path& folder) const;
};

struct LoadOptions {
  /// By default float32, but a `Llama` takes its checkpoint's, unless the device is slow in that.
  /// float8_e4m3 converts the blocks' linear layers, as `to_fp8` does. So does int8, for text
  /// encoders and Whisper on the CPU. The rest is bfloat16, except with FP8 off CUDA: float32.
  std::optional<DType> dtype{};
  Device device = default_device();
  /// q4_0 or q8_0, for a model that generates. Its linear layers and token embedding are quantized
  /// as they are read, except for a matrix whose rows are not whole groups of 32.
  std::optional<WeightFormat> quantize{};
  /// Called on the loading thread as the weights of a model that generates reach the device.
  std::function<void(std::int64_t bytes, std::int64_t total_bytes)> on_progress{};
};

/// A module that comes from a Hugging Face folder, or can become one.
class TENSLET_API Model : public nn::Module {
 public:
  /// The weights as they are now, config.json, and the files of the tokenizer, the preprocessor and
  /// sentence-transformers that it was loaded with. Throws UnsupportedError if it is in FP8 or
  /// quantized, or if its children were so changed that its configuration no longer describes them.
  virtual ModelFiles files() const = 0;

  /// Writes a folder that both `load` and transformers open.
  void save(const std::filesystem::path& folder) const { files().save(folder); }
};

/// The network of one family, without a task around it.
class TENSLET_API Network : public Model, public nn::StoredLayers {
 public:
  /// Those of its first parameter. Quantized weights are not parameters.
  DType dtype() const;
  Device device() const;

  /// What it writes into config.json: each key, with its value as JSON.
  const Metadata& settings() const;
  const NameTable& name_table() const;
  std::vector<nn::StoredLayer> stored_layers(const std::string& weight,
                                             const Shape& shape) const override;

  ModelFiles files() const override { return files_with(state_dict()); }
  /// With other values in place of its state_dict, such as an optimizer's masters.
  ModelFiles files_with(const NamedTensors& state) const;

  /// Fills it as `load_weights` does, keeps the checkpoint's other files for `save`, and leaves
  /// training mode. It keeps the dtype that it was made in, unless the options say float8_e4m3.
  void load_checkpoint(const Checkpoint& checkpoint, const LoadOptions& options);

 protected:
  Network();

  /// A family's constructor ends with this.
  void set_format(Metadata settings, NameTable table);

 private:
  struct Format;

  std::shared_ptr<Format> format_;
};

/// `embed` is for texts, and `classify` for pictures.
enum class Task : std::uint8_t {
  embed,
  generate,
  classify,
  transcribe,
  classify_texts,
  rerank,
  tag,
  embed_pictures
};

/// What a checkpoint is for, by the `model_type` and `architectures` of its config.json. Throws an
/// UnsupportedError that names what it found, and lists what is supported. If it is for another
/// task than the `wanted` one, the error says which.
TENSLET_API Task task_of(const Checkpoint& checkpoint, std::optional<Task> wanted = {});

/// The model for its task, such as a SentenceEmbedder, a Reranker or a CausalLM, in evaluation
/// mode. Throws as `task_of` and they do.
TENSLET_API std::shared_ptr<Model> load(const Checkpoint& checkpoint,
                                        const LoadOptions& options = {});
inline std::shared_ptr<Model> load(const Checkpoint& checkpoint, DType dtype,
                                   Device device = default_device()) {
  return load(checkpoint, {.dtype = dtype, .device = device});
}

}  // namespace tenslet::models
