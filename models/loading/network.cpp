#include <set>
#include <utility>

#include <tenslet/models/model.hpp>
#include <tenslet/models/transformer.hpp>

#include "fail.hpp"
#include "loading/folder.hpp"
#include "loading/loader.hpp"

namespace tenslet::models {
namespace {

using NamedBlocks = std::vector<std::pair<std::string, std::shared_ptr<nn::Module>>>;

void find_blocks(const nn::Module& module, const std::string& prefix, NamedBlocks& blocks) {
  for (const std::string& name : module.member_names()) {
    const std::shared_ptr<nn::Module> child = module.find_module(name);
    if (dynamic_cast<const TransformerBlock*>(child.get()) != nullptr) {
      blocks.emplace_back(prefix + name + ".", child);
    } else if (child) {
      find_blocks(*child, prefix + name + ".", blocks);
    }
  }
}

/// Each block is converted on the host, so that neither side holds all the float weights.
void fill_in_fp8(nn::Module& network, Loader& loader, Device device) {
  NamedBlocks blocks;
  find_blocks(network, "", blocks);
  if (blocks.empty()) {
    fail<ArgumentError>("load: expected a float dtype, since only transformers run in float8_e4m3");
  }
  const DType dtype = device.kind() == DeviceKind::cuda ? bfloat16 : float32;
  NamedTensors rest = network.state_dict();
  for (const auto& [prefix, block] : blocks) {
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
  /// Of the state_dict that the settings stand for.
  Shapes shapes;
  ModelFiles companions;
  /// The table's `kept` tensors.
  NamedTensors kept;
};

Network::Network() : format_(std::make_shared<Format>()) {}

void Network::set_format(Metadata settings, NameTable table) {
  format_->settings = std::move(settings);
  format_->table = std::move(table);
  format_->shapes = shapes_of(state_dict());
}

DType Network::dtype() const { return first_parameter(*this).dtype(); }

Device Network::device() const { return first_parameter(*this).device(); }

const Metadata& Network::settings() const { return format_->settings; }

const NameTable& Network::name_table() const { return format_->table; }

void Network::load_checkpoint(const Checkpoint& checkpoint, Device device, bool fp8) {
  Loader loader(checkpoint, name_table(), state_dict());
  format_->companions = read_companions(checkpoint);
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
  ModelFiles files = format_->companions;
  std::string& config = files.contents[config_file];
  config = updated_config(config, settings(), dtype_of_weights(state));
  NamedTensors& weights = files.weights[weights_file] = stored_weights(state, name_table());
  weights.insert(format_->kept.begin(), format_->kept.end());
  return files;
}

}  // namespace tenslet::models
