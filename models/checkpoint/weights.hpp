#pragma once

#include <string>
#include <utility>
#include <vector>

#include <tenslet/models/checkpoint.hpp>

namespace tenslet::models {

using NamedShapes = std::vector<std::pair<std::string, Shape>>;

/// Throws a FileError that lists every weight that is missing, unknown, misshapen or not a float.
void check_weights(const Checkpoint& checkpoint, const NamedShapes& expected, NamedTensors weights);

}  // namespace tenslet::models
