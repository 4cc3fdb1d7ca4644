// A rematerialization, or remat, is a node that computes one output of another over again. It never
// repeats a product.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace tenslet::graph {

/// The ways to rematerialize the writer's output in `value`, which is its only one there. Each is
/// valid until something after the writer changes one of its inputs.
std::vector<Node> rematerializations_of(const Graph& graph, const Node& writer, BufferId value);

/// Fuses `remat` into a node that consumes its largest input anyway, as one more output. The two
/// must be independent of each other.
std::optional<Node> fuse_into_consumer(const Graph& graph, const Node& consumer, Node remat);

/// Roughly what a node costs, as the bytes that a GPU could move in that time.
double cost_of(const Node& node);

/// What fusing a remat adds to that: the bytes of the operands that the consumer lacked.
double added_cost(const Node& consumer, const Node& joined);

}  // namespace tenslet::graph
