// A recipe is a node that computes one output of another over again, without a product.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace tenslet::graph {

/// The recipes for the writer's output in `value`, which is its only one there. Each is right until
/// something after the writer changes one of its inputs.
std::vector<Node> recipes_for(const Graph& graph, const Node& writer, BufferId value);

/// The host with the recipe's output as one more, if it reads the recipe's largest input anyway.
/// The two must be independent of each other.
std::optional<Node> with_recipe(const Graph& graph, const Node& host, Node recipe);

/// Roughly what a node costs, as the bytes that a GPU could move in that time.
double cost_of(const Node& node);

/// What joining a recipe adds to that: the bytes of the operands that the host lacked.
double added_cost(const Node& host, const Node& joined);

}  // namespace tenslet::graph
