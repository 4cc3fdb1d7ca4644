// Passes that follow `fuse`, and join nodes that do not feed one another.
#pragma once

#include "graph/graph.hpp"

namespace tenslet::graph {

/// Joins neighbouring Maps that have the same inputs into one with several results.
void join_maps(Graph& graph);

/// Likewise for Maps and Copies that write parts of one tensor, where those have one shape.
void join_parts(Graph& graph);

/// Makes neighbouring f32 sums with an input in common one Reduce, with a result and an output for
/// each. Nothing else makes such a Reduce, so a back end that cannot run one need only veto it.
void join_sums(Graph& graph);

/// Makes small Maps with the same body one ForEach, where they can all run at one place.
void batch_small_maps(Graph& graph);

}  // namespace tenslet::graph
