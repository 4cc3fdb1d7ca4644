// For models whose parameters are named or packed otherwise than their checkpoints' tensors.
#pragma once

#include <string>
#include <vector>

#include "loading/weights.hpp"

namespace tenslet::models {

class WeightSources {
 public:
  /// A parameter of ours, and the checkpoint's tensors whose rows make it up.
  void add(std::string parameter, std::vector<std::string> parts, const Shape& part_shape);
  /// A weight and its bias. Their names are `ours` and then "weight" or "bias".
  void add_layer(const std::string& ours, const std::vector<std::string>& theirs,
                 const Shape& part_shape);

  /// What the checkpoint must hold.
  NamedShapes shapes() const;
  /// Takes weights that have been checked. Each parameter keeps its dtype, device and layout.
  void fill(const NamedTensors& parameters, NamedTensors weights) const;

 private:
  struct Source {
    std::string parameter;
    std::vector<std::string> parts;
    Shape part_shape;
  };

  std::vector<Source> sources_;
};

}  // namespace tenslet::models
