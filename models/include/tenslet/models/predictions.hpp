#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tenslet::models {

struct Prediction {
  std::int64_t index = 0;
  std::string label;
  /// The softmax of the logits. With one label, or if several may hold at once, their sigmoid.
  float score = 0;
};

/// The likeliest first.
using Predictions = std::vector<Prediction>;

}  // namespace tenslet::models
