// A Map or a cross-entropy may write over an input that nothing reads afterwards. The largest
// tensor of a language model's step, the gradient of its logits, then costs no memory.
#include <numeric>
#include <vector>

#include "graph/passes.hpp"
#include "graph/schedule.hpp"

namespace tenslet::graph {

void reuse_dead_inputs(Graph& graph) {
  std::vector<LiveRange> live_ranges = live_ranges_of(graph, schedule_of(graph));
  std::vector<BufferId> renamed(graph.buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
    Node& node = graph.nodes[at];
    for (Ref& input : node.inputs) input.buffer = renamed[input.buffer];
    for (Ref& output : node.outputs) output.buffer = renamed[output.buffer];

    for (Ref& output : node.outputs) {
      const Ref* reusable = reusable_input_for(graph, live_ranges, node, at, output);
      if (reusable == nullptr) continue;
      live_ranges[reusable->buffer].last = live_ranges[output.buffer].last;
      renamed[output.buffer] = reusable->buffer;
      output.buffer = reusable->buffer;
    }
  }
}

}  // namespace tenslet::graph
