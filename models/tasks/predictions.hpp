#pragma once

#include <cstdint>
#include <span>
#include <string>

#include <tenslet/models/predictions.hpp>

namespace tenslet::models {

/// The `top` labels, or all if there are fewer. There is a finite logit for each label.
Predictions likeliest(std::span<const float> logits, std::span<const std::string> labels,
                      bool multi_label, std::int64_t top);

}  // namespace tenslet::models
