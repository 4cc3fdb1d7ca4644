#include "graph/graph.hpp"

namespace tenslet::graph {

ir::Expr* Node::expression() { return ir::expression_of(primitive); }

ir::Problem Node::problem() const {
  ir::Problem result{.primitive = primitive};
  for (const Ref& input : inputs) result.inputs.push_back(input.layout);
  for (const Ref& output : outputs) result.outputs.push_back(output.layout);
  return result;
}

BufferId Graph::add(Buffer buffer) {
  buffer.region = buffers.size();
  buffers.push_back(std::move(buffer));
  return buffers.size() - 1;
}

std::vector<bool> Graph::written_buffers() const {
  std::vector<bool> written(buffers.size());
  for (const Node& node : nodes) {
    for (const Ref& output : node.outputs) written[output.buffer] = true;
  }
  return written;
}

}  // namespace tenslet::graph
