// Dead nodes, and dead code within a node.
#include <algorithm>
#include <utility>

#include "graph/merge.hpp"
#include "graph/passes.hpp"

namespace tenslet::graph {
namespace {

std::vector<bool> live_values(const ir::Expr& expr) {
  std::vector<bool> live(expr.code.size());
  for (const ir::Value result : expr.results) live[result] = true;
  for (std::size_t value = expr.code.size(); value-- > 0;) {
    if (!live[value]) continue;
    const ir::Instruction& instruction = expr.code[value];
    for (int at = 0; at < ir::arity(instruction.op); ++at) live[instruction.arguments[at]] = true;
  }
  return live;
}

void drop_outputs(Node& map, const std::vector<bool>& needed) {
  std::vector<ir::Value>& results = map.expression()->results;
  for (auto at = std::ssize(results); at-- > 0;) {
    if (needed[map.outputs.begin()[at].buffer]) continue;
    map.outputs.erase(map.outputs.begin() + at);
    results.erase(results.begin() + at);
  }
  drop_dead_code(map);
}

}  // namespace

void drop_dead_code(Node& node) {
  ir::Expr& expr = *node.expression();
  const std::vector<bool> live = live_values(expr);
  // An epilogue's input 0, the product, stands for a node's first two inputs.
  const ir::Word shift = has_epilogue(node) ? 1 : 0;
  std::vector<Ref> inputs(node.inputs.begin(), node.inputs.begin() + (shift == 1 ? 2 : 0));
  std::vector<ir::Word> scalars;

  ir::Expr kept;
  std::vector<ir::Value> renamed(expr.code.size());
  for (std::size_t value = 0; value < expr.code.size(); ++value) {
    if (!live[value]) continue;
    ir::Instruction instruction = expr.code[value];
    if (instruction.op == ir::Op::input && instruction.immediate >= shift) {
      inputs.push_back(node.inputs[instruction.immediate + shift]);
      instruction.immediate = static_cast<ir::Word>(inputs.size()) - 1 - shift;
    } else if (instruction.op == ir::Op::scalar) {
      scalars.push_back(node.scalars[instruction.immediate]);
      instruction.immediate = static_cast<ir::Word>(scalars.size()) - 1;
    }
    for (int at = 0; at < ir::arity(instruction.op); ++at) {
      instruction.arguments[at] = renamed[instruction.arguments[at]];
    }
    renamed[value] = kept.emit(instruction);
  }
  for (const ir::Value result : expr.results) kept.results.push_back(renamed[result]);

  expr = std::move(kept);
  node.inputs = std::move(inputs);
  node.scalars = std::move(scalars);
}

void drop_dead_nodes(Graph& graph) {
  std::vector<bool> needed;
  needed.reserve(graph.buffers.size());
  for (const Buffer& buffer : graph.buffers) {
    needed.push_back(buffer.kind != Buffer::Kind::temporary);
  }
  const auto is_needed = [&](const Ref& output) -> bool { return needed[output.buffer]; };

  std::vector<Node> kept;
  for (std::size_t at = graph.nodes.size(); at-- > 0;) {
    Node& node = graph.nodes[at];
    if (std::ranges::none_of(node.outputs, is_needed)) continue;
    if (node.is<ir::Map>() && !std::ranges::all_of(node.outputs, is_needed)) {
      drop_outputs(node, needed);
    }
    // Its statistics serve only a gradient.
    if (node.is<ir::Attention>() && !is_needed(node.outputs.back())) node.outputs.pop_back();
    for (const Ref& input : node.inputs) needed[input.buffer] = true;
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

}  // namespace tenslet::graph
