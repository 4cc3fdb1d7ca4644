#pragma once

#include "graph/graph.hpp"

namespace tenslet::graph {

/// Rewrites a Map to run over another shape, so that its operand `from` becomes the view `to`. Both
/// start at one address. This is how fusion sees through reshapes and transposes.
///
/// Returns false, and changes nothing, if the two views are not the same elements once each, if
/// another operand has no strides in the new shape, or if the body would see other positions.
bool reindex(Node& map, ir::Operand from, const ir::Operand& to);

}  // namespace tenslet::graph
