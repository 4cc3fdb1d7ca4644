#include "graph/graph.hpp"

namespace tenslet::graph {

ir::Expr* Node::expression() {
  if (auto* map = std::get_if<ir::Map>(&primitive)) return &map->body;
  if (auto* reduce = std::get_if<ir::Reduce>(&primitive)) return &reduce->prologue;
  if (auto* matmul = std::get_if<ir::Matmul>(&primitive)) return &matmul->epilogue;
  return nullptr;
}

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
