// Making one node of two that run over the same shape. Whether they may is for fuse.cpp to say.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace tenslet::graph {

struct Pair {
  Node producer;
  Node consumer;
  /// For each of the producer's outputs, whether anything but the consumer sees it.
  std::vector<bool> is_kept;
};

inline bool has_epilogue(const Node& node) {
  return node.is<ir::Matmul>() || node.is<ir::QuantizedMatmul>() || node.is<ir::Conv>();
}

/// Whether it is a Map, or a Copy between equal dtypes that `with_copy_as_map` turns into one.
bool is_elementwise(const Node& node);
Node with_copy_as_map(Node node);

/// Joins the expression of a Map, Matmul or Conv to that of a Map, or a Map's to that of a Reduce.
std::optional<Node> merge_expressions(const Graph& graph, Pair pair);

/// Joins a Map that only adds two floats to a Norm of that sum.
std::optional<Node> merge_residual(const Graph& graph, Pair pair);

/// Joins a Norm to the Quantize of its result.
std::optional<Node> merge_quantize(const Graph& graph, Pair pair);

}  // namespace tenslet::graph
