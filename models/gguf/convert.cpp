// Writing a checkpoint as a GGUF file.
#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <limits>
#include <string>
#include <system_error>
#include <utility>
#include <variant>

#include <tenslet/models/interrupt.hpp>
#include <tenslet/models/quantization.hpp>
#include <tenslet/ops.hpp>

#include "gguf/write.hpp"
#include "loading/loader.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

using namespace gguf;
using Type = std::variant<DType, WeightFormat>;

struct FileType {
  std::string_view name;
  Type matrices;
  /// The value of general.file_type.
  std::int64_t number;
};

constexpr std::array<FileType, 5> file_types{{{"q4_0", WeightFormat::q4_0, 2},
                                              {"q8_0", WeightFormat::q8_0, 7},
                                              {"f16", float16, 1},
                                              {"bf16", bfloat16, 32},
                                              {"f32", float32, 0}}};

const FileType& find_file_type(const std::string& name) {
  const auto* const found = std::ranges::find(file_types, name, &FileType::name);
  if (found != file_types.end()) return *found;
  fail<ArgumentError>(
      "convert_to_gguf: expected the type q4_0, q8_0, f16, bf16 or f32, but got '{:.80}'", name);
}

/// The head's errors go straight into the logits, so as in llama.cpp it keeps more bits.
Type type_of(const FileType& file, const Shape& shape, bool is_head) {
  if (shape.size() != 2) return float32;
  if (std::holds_alternative<DType>(file.matrices)) return file.matrices;
  if (shape[1] % 32 != 0) return float16;
  return is_head ? WeightFormat::q8_0 : file.matrices;
}

/// The greatest weight that a type holds: a float16 scale, times the greatest code.
float limit_of(const Type& type) {
  constexpr float greatest_half = 65504;
  if (type == Type(WeightFormat::q4_0)) return 8 * greatest_half;
  if (type == Type(WeightFormat::q8_0)) return 127 * greatest_half;
  return type == Type(float16) ? greatest_half : std::numeric_limits<float>::max();
}

const Architecture& architecture_for(const LlamaConfig& config) {
  return *std::ranges::find(architectures(), config.model_type, &Architecture::model_type);
}

/// Whether `path` is a part of a GGUF model, or holds a folder's weights or settings.
bool is_file_of(const Checkpoint& checkpoint, const std::filesystem::path& path) {
  const auto is_path = [&](const std::filesystem::path& file) {
    std::error_code ignored;
    return std::filesystem::equivalent(file, path, ignored);
  };
  if (const GgufModel* model = checkpoint.gguf())
    return std::ranges::any_of(model->paths(), is_path);
  return (path.extension() == ".safetensors" || path.extension() == ".json") &&
         is_path(checkpoint.name() / path.filename());
}

class Converter {
 public:
  Converter(const Checkpoint& checkpoint, const ConversionOptions& options)
      : checkpoint_(checkpoint), options_(options) {}

  void write(const std::filesystem::path& path) {
    const auto model = skeleton<Llama>(checkpoint_, config_, float32);
    GgufMetadata metadata{{"general.file_type", file_type_.number},
                          {"general.quantization_version", std::int64_t{2}}};
    const NamedTensors settings = write_config(checkpoint_, config_, architecture_, metadata);
    write_tokenizer(checkpoint_, config_, metadata);

    // The loader is to give the tensors as they are stored, and not as the model packs them.
    const NamedTensors stored = stored_weights(model.state_dict(), model.name_table());
    NameTable table = model.name_table();
    table.rules.clear();
    const Loader loader(checkpoint_, table, stored);

    GgufTensorInfos infos;
    std::int64_t total = 0;
    for (const auto& [name, tensor] : settings) infos[name] = {float32, tensor.shape()};
    for (const auto& [source, tensor] : stored) {
      const std::string name = architecture_.to_file_name(source);
      const bool is_head = name == (config_.tied_head ? embedding_tensor : head_tensor);
      infos[name] = {type_of(file_type_, tensor.shape(), is_head), tensor.shape()};
      total += tensor.numel();
    }

    std::int64_t done = 0;
    write_gguf(path, metadata, infos, [&](const std::string& name) {
      InterruptScope::poll();
      if (settings.contains(name)) return settings.at(name);
      const GgufTensorInfo& info = infos.at(name);
      const std::string source = architecture_.from_file_name(name);
      const Tensor values = loader.read(source, info.shape, loader.float_dtype(source, info.shape));
      Tensor result = convert(name, values.to(options_.device), info.type);
      if (options_.on_progress) options_.on_progress(done += values.numel(), total);
      return result;
    });
  }

 private:
  Tensor convert(const std::string& name, Tensor values, const Type& type) const {
    if (architecture_.has_one_added(name)) values = values.to(float32) + 1;
    if (architecture_.has_interleaved_rows(name)) {
      values = interleave_rows(values, config_.head_dim.value_or(config_.width / config_.heads));
    }
    for (const float extreme : {max(values).item(), min(values).item()}) {
      if (std::abs(extreme) <= limit_of(type)) continue;
      fail<UnsupportedError>("{}: {} has the value {}, which {} cannot hold", checkpoint_.name(),
                             architecture_.from_file_name(name), extreme, file_type_.name);
    }
    if (const DType* dtype = std::get_if<DType>(&type)) return values.to(*dtype);
    QuantizedWeight weight = quantize_weight(values, std::get<WeightFormat>(type));
    weight.data = weight.data.to("cpu");
    return to_gguf_blocks(weight);
  }

  const Checkpoint& checkpoint_;
  const ConversionOptions& options_;
  const FileType& file_type_ = find_file_type(options_.type);
  const LlamaConfig config_ = LlamaConfig::read(checkpoint_);
  const Architecture& architecture_ = architecture_for(config_);
};

}  // namespace

void convert_to_gguf(const Checkpoint& checkpoint, const std::filesystem::path& path,
                     const ConversionOptions& options) {
  if (is_file_of(checkpoint, path)) {
    fail<ArgumentError>("{}: is a file of the model itself, and would be lost", path.string());
  }
  task_of(checkpoint, Task::generate);
  const std::string type = checkpoint.model_type();
  if (std::ranges::count(architectures(), type, &Architecture::model_type) == 0) {
    Json::required(checkpoint, "config.json")["model_type"].refuse(
        " in a GGUF file (supported: llama, mistral, qwen2, qwen3, gemma3_text, phi3)");
  }
  const NoGradScope no_grad;
  Converter(checkpoint, options).write(path);
}

}  // namespace tenslet::models
