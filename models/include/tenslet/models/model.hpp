// What every model is, and the way to open one without knowing its family.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/models/weights.hpp>
#include <tenslet/nn.hpp>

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

/// A module that comes from a Hugging Face folder, or can become one.
class TENSLET_API Model : public nn::Module {
 public:
  /// The weights as they are now, config.json, and the files of the tokenizer, the preprocessor and
  /// sentence-transformers that it was loaded with. Throws UnsupportedError after `to_fp8`, or if
  /// its children were so changed that its configuration no longer describes them.
  virtual ModelFiles files() const = 0;

  /// Writes a folder that both `load` and transformers open.
  void save(const std::filesystem::path& folder) const { files().save(folder); }
};

/// The network of one family, without a task around it.
class TENSLET_API Network : public Model {
 public:
  /// Those of its first parameter.
  DType dtype() const;
  Device device() const;

  /// What it writes into config.json: each key, with its value as JSON.
  const Metadata& settings() const;
  const NameTable& name_table() const;

  ModelFiles files() const override { return files_with(state_dict()); }
  /// With other values in place of its state_dict, such as an optimizer's masters.
  ModelFiles files_with(const NamedTensors& state) const;

  /// Fills it as `load_weights` does, keeps the checkpoint's other files for `save`, and leaves
  /// training mode. With `fp8`, the linear layers of its blocks are converted as by `to_fp8`, a
  /// block at a time, and the rest becomes bfloat16 on CUDA and float32 elsewhere.
  void load_checkpoint(const Checkpoint& checkpoint, Device device, bool fp8 = false);

 protected:
  Network();

  /// A family's constructor ends with this.
  void set_format(Metadata settings, NameTable table);

 private:
  struct Format;

  std::shared_ptr<Format> format_;
};

enum class Task : std::uint8_t { embed, generate, classify, transcribe };

/// What a checkpoint is for, by the `model_type` and `architectures` of its config.json. Throws an
/// UnsupportedError that names what it found, and lists what is supported. If it is for another
/// task than the `wanted` one, the error says which.
TENSLET_API Task task_of(const Checkpoint& checkpoint, std::optional<Task> wanted = {});

/// By its task, a SentenceEmbedder, a CausalLM, an ImageClassifier or a Transcriber, in evaluation
/// mode. Throws as `task_of` and they do.
TENSLET_API std::shared_ptr<Model> load(const Checkpoint& checkpoint, DType dtype = float32,
                                        Device device = default_device());

}  // namespace tenslet::models
