// From a checkpoint to its family's network.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <tenslet/models/model.hpp>

#include "fail.hpp"

namespace tenslet::models {

struct Family {
  /// Makes the network that config.json describes, as `skeleton` does.
  using Make = std::shared_ptr<Network> (*)(const Checkpoint&, DType);

  std::string_view model_type;
  std::vector<std::string_view> architectures;
  Task task;
  Make make;
  /// Whether its default dtype is the checkpoint's, and not float32.
  bool keeps_dtype = false;
};

/// The first is taken for a checkpoint that names no `model_type`.
const std::vector<Family>& families();

/// By `model_type` alone. Throws as `task_of` does.
const Family& family_of(const Checkpoint& checkpoint, std::optional<Task> wanted);

/// The dtype that the options say, or else the family's default.
DType dtype_for(const Checkpoint& checkpoint, const LoadOptions& options);

/// For a network with its shapes, but with no memory until `load_checkpoint` has checked them.
nn::Init skeleton_init(DType dtype);

template <class Made, class Config>
Made skeleton(const Checkpoint& checkpoint, const Config& config, DType dtype) {
  const nn::Init init = skeleton_init(dtype);
  try {
    return Made(config, init);
  } catch (const ArgumentError& error) {
    fail<FileError>("{}: the weights do not fit config.json, as none could: {}", checkpoint.name(),
                    error.what());
  }
}

template <class Made, class Config>
Made load_network(const Checkpoint& checkpoint, const Config& config, DType dtype, Device device) {
  Made network = skeleton<Made>(checkpoint, config, dtype);
  network.load_checkpoint(checkpoint, {.dtype = dtype, .device = device});
  return network;
}

/// The skeleton of a checkpoint's network, as the interface that its `task` runs on.
template <class Interface>
std::shared_ptr<Interface> skeleton_for(Task task, const Checkpoint& checkpoint, DType dtype) {
  task_of(checkpoint, task);
  return std::static_pointer_cast<Interface>(family_of(checkpoint, task).make(checkpoint, dtype));
}

}  // namespace tenslet::models
