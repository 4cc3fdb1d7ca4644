#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/image_network.hpp>
#include <tenslet/models/model.hpp>

#include "fail.hpp"
#include "loading/fill.hpp"
#include "loading/folder.hpp"
#include "loading/layers.hpp"
#include "loading/loader.hpp"

namespace tenslet::models {
namespace {

/// That of the matrices and filters, or float32 if they differ. Statistics are float32 regardless.
DType dtype_of_weights(const NamedTensors& state) {
  std::set<DType> dtypes;
  for (const auto& [name, tensor] : state) {
    if (tensor.rank() > 1) dtypes.insert(tensor.dtype());
  }
  return dtypes.size() == 1 ? *dtypes.begin() : float32;
}

/// Looks no further than it must, since a task asks at every call.
Tensor first_parameter(const nn::Module& module) {
  for (const std::string& name : module.member_names()) {
    const std::shared_ptr<nn::Module> child = module.find_module(name);
    if (!child) break;
    if (Tensor found = first_parameter(*child); found.defined()) return found;
  }
  const std::vector<Tensor> parameters = module.parameters();
  return parameters.empty() ? Tensor() : parameters.front();
}

void require_int8_support(const Network& network, const Checkpoint& checkpoint,
                          const LoadOptions& options) {
  if (options.quantize) fail<ArgumentError>("load: expected either int8 or quantize, but got both");
  const bool is_decoder = dynamic_cast<const CausalLM*>(&network) != nullptr;
  if (is_decoder || dynamic_cast<const ImageNetwork*>(&network) != nullptr) {
    fail<UnsupportedError>("{}: int8 is for text encoders and Whisper, but this is {}",
                           checkpoint.name(),
                           is_decoder ? "a decoder. One that generates can be quantized to q8_0"
                                      : "a model for pictures");
  }
  if (options.device.kind() != DeviceKind::cpu) {
    fail<UnsupportedError>("load: int8 is for the CPU, but the device is {}. Use float16 there",
                           to_string(options.device));
  }
}

}  // namespace

struct Network::Format {
  Metadata settings;
  NameTable table;
  /// What the settings stand for.
  Shapes shapes;
  Layers layers;
  ModelFiles companions;
  /// The table's `kept` tensors.
  NamedTensors kept;
};

Network::Network() : format_(std::make_shared<Format>()) {}

void Network::set_format(Metadata settings, NameTable table) {
  format_->settings = std::move(settings);
  format_->table = std::move(table);
  format_->shapes = shapes_of(state_dict());
  format_->layers = layers_of(*this);
}

DType Network::dtype() const { return first_parameter(*this).dtype(); }

Device Network::device() const { return first_parameter(*this).device(); }

const Metadata& Network::settings() const { return format_->settings; }

const NameTable& Network::name_table() const { return format_->table; }

std::vector<nn::StoredLayer> Network::stored_layers(const std::string& weight,
                                                    const Shape& shape) const {
  const StoredForm form = stored_form(name_table(), weight, shape);
  std::vector<nn::StoredLayer> layers;
  for (const StoredForm::Part& part : form.parts) {
    const std::string name = part.name.substr(0, part.name.find_last_of("._"));
    layers.push_back({.name = name,
                      .outputs = part.shape[form.transposed ? 1 : 0],
                      .is_head = name == "lm_head" || name.starts_with("classifier")});
  }
  return layers;
}

void Network::load_checkpoint(const Checkpoint& checkpoint, const LoadOptions& options) {
  if (options.dtype == int8) require_int8_support(*this, checkpoint, options);
  const Loader loader(checkpoint, name_table(), state_dict());
  format_->companions = read_companions(checkpoint);
  format_->companions.heads = loader.heads();
  format_->kept = loader.read_kept();
  if (options.dtype == float8_e4m3) {
    fill_in_fp8(*this, loader, options);
  } else {
    fill(*this, loader, options);
  }
  eval();
}

ModelFiles Network::files_with(const NamedTensors& state) const {
  const auto is_packed = [](const auto& entry) { return entry.second.dtype() == uint8; };
  if (std::ranges::any_of(state, is_packed)) {
    fail<UnsupportedError>(
        "save: a model's folder cannot hold quantized weights; save the state_dict, or write a "
        "GGUF file with `tenslet quantize`");
  }
  const auto is_adapter = [](const auto& entry) { return entry.first.ends_with("lora_A"); };
  if (std::ranges::any_of(state, is_adapter)) {
    fail<UnsupportedError>(
        "save: the model has LoRA adapters; write them with save_adapter, or call merge_lora "
        "first");
  }
  require_shapes(state, format_->shapes);
  require_layers(*this, format_->layers);
  ModelFiles files = format_->companions;
  std::string& config = files.contents[config_file];
  config = updated_config(config, settings(), dtype_of_weights(state));
  NamedTensors& weights = files.weights[weights_file] = stored_weights(state, name_table());
  weights.insert(format_->kept.begin(), format_->kept.end());
  return files;
}

}  // namespace tenslet::models
