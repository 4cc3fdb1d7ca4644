#include <algorithm>
#include <set>
#include <typeindex>
#include <utility>
#include <vector>

#include <tenslet/convolution_layers.hpp>
#include <tenslet/models/model.hpp>
#include <tenslet/models/transformer.hpp>

#include "fail.hpp"
#include "loading/folder.hpp"
#include "loading/loader.hpp"

namespace tenslet::models {
namespace {

using Descendants = std::map<std::string, std::shared_ptr<nn::Module>>;

/// Every module below this one, by its dotted name.
Descendants descendants_of(const nn::Module& module, const std::string& prefix = "") {
  Descendants found;
  for (const std::string& name : module.member_names()) {
    if (const std::shared_ptr<nn::Module> child = module.find_module(name)) {
      found.emplace(prefix + name, child);
      found.merge(descendants_of(*child, prefix + name + "."));
    }
  }
  return found;
}

/// The options that a layer's result depends on, and that its parameters' shapes do not show.
std::vector<double> hidden_options(const nn::Module* layer) {
  const auto as_numbers = [](auto... values) {
    return std::vector{static_cast<double>(values)...};
  };
  if (const auto* linear = dynamic_cast<const nn::Linear*>(layer)) {
    return as_numbers(linear->projection().order() == nn::Projection::Order::in_out);
  }
  if (const auto* norm = dynamic_cast<const nn::LayerNorm*>(layer)) return {norm->options().eps};
  if (const auto* norm = dynamic_cast<const nn::RMSNorm*>(layer)) return {norm->options().eps};
  if (const auto* norm = dynamic_cast<const nn::BatchNorm2d*>(layer)) return {norm->options().eps};
  if (const auto* convolution = dynamic_cast<const nn::Conv1d*>(layer)) {
    const nn::Conv1d::Options options = convolution->options();
    return as_numbers(options.stride, options.padding, options.dilation);
  }
  if (const auto* convolution = dynamic_cast<const nn::Conv2d*>(layer)) {
    const nn::Conv2d::Options options = convolution->options();
    return as_numbers(options.stride.height, options.stride.width, options.padding.height,
                      options.padding.width, options.dilation.height, options.dilation.width);
  }
  if (const auto* attention = dynamic_cast<const SelfAttention*>(layer)) {
    return as_numbers(attention->options().heads, attention->options().causal);
  }
  if (const auto* attention = dynamic_cast<const CrossAttention*>(layer)) {
    return as_numbers(attention->options().heads);
  }
  if (const auto* mlp = dynamic_cast<const Mlp*>(layer)) {
    return as_numbers(mlp->options().activation, mlp->options().gated);
  }
  if (const auto* block = dynamic_cast<const TransformerBlock*>(layer)) {
    const BlockOptions& options = block->options();
    return as_numbers(options.norm_first, options.activation, options.gated);
  }
  return {};
}

using Layers = std::map<std::string, std::pair<std::type_index, std::vector<double>>>;

Layers layers_of(const nn::Module& network) {
  Layers layers;
  for (const auto& [name, child] : descendants_of(network)) {
    const nn::Module& layer = *child;
    layers.emplace(name, Layers::mapped_type(typeid(layer), hidden_options(&layer)));
  }
  return layers;
}

/// Weights of the right shapes would load, and then give other results than this network does.
void require_layers(const nn::Module& network, const Layers& expected) {
  const Layers layers = layers_of(network);
  const auto [is, was] = std::ranges::mismatch(layers, expected);
  if (is == layers.end() && was == expected.end()) return;
  const bool is_new = was == expected.end() || (is != layers.end() && is->first < was->first);
  fail<UnsupportedError>(
      "save: config.json cannot describe the model as it now is, so save its state_dict instead: "
      "{} has another type or other options than the configuration gives it",
      is_new ? is->first : was->first);
}

/// Each block is converted on the host, so that neither side holds all the float weights.
void fill_in_fp8(nn::Module& network, Loader& loader, Device device) {
  Descendants blocks = descendants_of(network);
  std::erase_if(blocks, [](const auto& entry) {
    return dynamic_cast<const TransformerBlock*>(entry.second.get()) == nullptr;
  });
  if (blocks.empty()) {
    fail<ArgumentError>("load: expected a float dtype, since only transformers run in float8_e4m3");
  }
  const DType dtype = device.kind() == DeviceKind::cuda ? bfloat16 : float32;
  NamedTensors rest = network.state_dict();
  for (const auto& [path, block] : blocks) {
    const std::string prefix = path + ".";
    for (const auto& [name, tensor] : block->state_dict()) {
      loader.fill(prefix + name, tensor, "cpu");
      rest.erase(prefix + name);
    }
    block->to_fp8().to(dtype).to(device);
  }
  for (const auto& [name, tensor] : rest) loader.fill(name, tensor, "cpu");
  network.to(dtype).to(device);
}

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

void Network::load_checkpoint(const Checkpoint& checkpoint, Device device, bool fp8) {
  Loader loader(checkpoint, name_table(), state_dict());
  format_->companions = read_companions(checkpoint);
  format_->companions.heads = loader.heads();
  format_->kept = loader.read_kept();
  if (fp8) {
    fill_in_fp8(*this, loader, device);
  } else {
    for (const auto& [name, tensor] : state_dict()) loader.fill(name, tensor, device);
  }
  eval();
}

ModelFiles Network::files_with(const NamedTensors& state) const {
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
