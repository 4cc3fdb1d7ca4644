// What a configuration stands for, as names and sizes, before any memory is taken.
#pragma once

#include <tenslet/models/resnet.hpp>

#include "loading/weights.hpp"

namespace tenslet::models::resnet {

/// How many times narrower a bottleneck is inside, and so the least width that it can have.
inline constexpr std::int64_t bottleneck_reduction = 4;

inline const std::string head_name = "classifier.1";

/// A convolution and its batch norm.
struct UnitPlan {
  std::string name;
  nn::Conv2d::Options convolution;
};

struct LayerPlan {
  std::optional<UnitPlan> shortcut;
  std::vector<UnitPlan> units;
};

UnitPlan stem_of(const ResNetConfig& config);
std::vector<LayerPlan> layers_of(const ResNetConfig& config);

/// Of all the floats in the model's state but the head's.
NamedShapes backbone_shapes(const ResNetConfig& config);

}  // namespace tenslet::models::resnet
