// Constant folding: nodes whose inputs the host knows are run there, by their usual operators.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "operators/operator.hpp"

namespace tenslet::onnx {

/// It remembers its results, since each layer of a model does the same arithmetic on equal shapes.
class ConstantFolder {
 public:
  /// The node's outputs as arrays, unless one has more than `max_folded_elements`.
  std::optional<Values> fold(const Node& node, const Values& inputs);

 private:
  std::unordered_map<std::string, std::optional<Values>> results_;
};

}  // namespace tenslet::onnx
