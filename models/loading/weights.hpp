#pragma once

#include <string>
#include <utility>
#include <vector>

#include <tenslet/models/checkpoint.hpp>

namespace tenslet::models {

using NamedShapes = std::vector<std::pair<std::string, Shape>>;

/// Throws a FileError that lists every weight that is missing, unknown, misshapen or not a float.
void check_weights(const Checkpoint& checkpoint, const NamedShapes& expected, NamedTensors weights);

/// Converts a model that was loaded on the host, and only then moves it, so that the device never
/// holds the float weights.
template <class Model>
Model in_fp8(Model model, Device device) {
  model.to_fp8().to(device.kind() == DeviceKind::cuda ? bfloat16 : float32).to(device);
  return model;
}

}  // namespace tenslet::models
