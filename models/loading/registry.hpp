// From a checkpoint to its family's network.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/model.hpp>

#include "fail.hpp"

namespace tenslet::models {

struct Family {
  /// Makes the network that config.json describes, as `skeleton` does.
  using Make = std::shared_ptr<Network> (*)(const Checkpoint&, DType);

  std::string_view model_type;
  std::vector<std::string> architectures;
  Task task;
  Make make;
  /// Whether its default dtype is the checkpoint's, and not float32.
  bool keeps_dtype = false;
  /// Whether it is a Llama, which embeds if it comes with sentence-transformers' files.
  bool can_embed = false;
};

/// Of the rows with one `model_type`, a checkpoint takes the one that lists its architecture, or
/// else the first. Without a `model_type`, it takes that of the first row for the wanted task.
const std::vector<Family>& families();

/// Throws as `task_of` does, but lets through a head that no row has.
const Family& family_of(const Checkpoint& checkpoint, std::optional<Task> wanted);
/// By `model_type` alone.
const Family& first_family_of(const Checkpoint& checkpoint);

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
