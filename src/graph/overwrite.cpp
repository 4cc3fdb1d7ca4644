// A Map may write over an input that nothing reads afterwards. The largest tensor of a language
// model's step, the gradient of its logits, then costs no memory.
#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "graph/passes.hpp"

namespace tenslet::graph {
namespace {

/// The first and last nodes that use a buffer.
struct Life {
  std::size_t first = std::numeric_limits<std::size_t>::max();
  std::size_t last = 0;
};

std::vector<Life> lives_of(const Graph& graph) {
  std::vector<Life> lives(graph.buffers.size());
  for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
    const auto use = [&](const Ref& ref) {
      lives[ref.buffer] = {std::min(lives[ref.buffer].first, at), at};
    };
    std::ranges::for_each(graph.nodes[at].inputs, use);
    std::ranges::for_each(graph.nodes[at].outputs, use);
  }
  return lives;
}

/// Whether `ref` is of a temporary, and is the node's only operand in it.
bool is_sole_view(const Graph& graph, const Node& node, const Ref& ref) {
  const auto views = std::ranges::count(node.inputs, ref.buffer, &Ref::buffer) +
                     std::ranges::count(node.outputs, ref.buffer, &Ref::buffer);
  return graph.buffers[ref.buffer].kind == Buffer::Kind::temporary && views == 1;
}

}  // namespace

void overwrite_dying_inputs(Graph& graph) {
  std::vector<Life> lives = lives_of(graph);
  std::vector<BufferId> renamed(graph.buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
    Node& node = graph.nodes[at];
    for (Ref& input : node.inputs) input.buffer = renamed[input.buffer];
    for (Ref& output : node.outputs) output.buffer = renamed[output.buffer];
    if (!node.is<ir::Map>()) continue;

    for (Ref& output : node.outputs) {
      if (lives[output.buffer].first != at || !is_sole_view(graph, node, output)) continue;
      const auto dying = std::ranges::find_if(node.inputs, [&](const Ref& input) {
        return lives[input.buffer].last == at && input.offset == output.offset &&
               input.layout == output.layout && is_sole_view(graph, node, input) &&
               graph.buffers[input.buffer].bytes == graph.buffers[output.buffer].bytes;
      });
      if (dying == node.inputs.end()) continue;
      lives[dying->buffer].last = lives[output.buffer].last;
      renamed[output.buffer] = dying->buffer;
      output.buffer = dying->buffer;
    }
  }
}

}  // namespace tenslet::graph
