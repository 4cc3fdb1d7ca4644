// The passes, in the order in which they run.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace tenslet::graph {

/// Removes the nodes, and the outputs of Maps and Attention, that nothing observes.
void drop_dead_nodes(Graph& graph);

/// Joins a cross-entropy to its gradient, and a norm's gradient to the sum of its rows.
void fuse_row_kernels(Graph& graph);

/// Splits a product whose two halves Maps go on to combine, so that `fuse` can take those in.
void split_gated_products(Graph& graph);

/// Map into Map, Map into an epilogue, Map into Reduce, and a residual add into Norm.
void fuse(Graph& graph);

/// Turns long stretches of few-row products, and of what lies between them, into resident kernels.
void lower_decoding_steps(Graph& graph);

/// What `recompute` may spend.
struct RecomputeLimits {
  /// Smaller values are always kept.
  std::int64_t least_bytes = 1 << 20;
  /// Of the graph's estimated time, in all.
  double time_share = 0.02;
  /// Each hundredth of the time must save this many hundredths of the memory.
  double least_return = 4;
};

/// This thread's. Tests relax them, so that small programs recompute all they can.
RecomputeLimits& recompute_limits();

/// Lowers peak memory, by rematerializing cheap values rather than keeping them live across it.
void recompute(Graph& graph);

/// Makes one node of two products whose results are added. No earlier pass understands such a node.
void join_products(Graph& graph);

/// Runs nodes in place: an output reuses an input of its layout that nothing reads afterwards.
void reuse_dead_inputs(Graph& graph);

/// Gives each node its kernel, preparing those that are not cached in parallel.
void prepare_kernels(Graph& graph);

/// Moves every temporary and workspace into the arena, and returns the new buffers that make that
/// up, largest first. There is one, unless the device needs whole allocations.
std::vector<BufferId> plan_memory(Graph& graph);

/// For a graph that has been through all of the above.
std::string dump(const Graph& graph);

/// Removes from a node with an expression the instructions, inputs and scalars that no result uses.
void drop_dead_code(Node& node);

}  // namespace tenslet::graph
