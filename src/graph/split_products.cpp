// A gated MLP multiplies by its gate's and its own weights at once, and then combines the two
// halves of the result. As two products, the second's epilogue does that, which saves a pass over
// both halves.
#include <span>
#include <utility>
#include <vector>

#include "base/shape.hpp"
#include "graph/passes.hpp"

namespace tenslet::graph {
namespace {

/// On an H200, an 8B Llama's prefill of 2,048 tokens gains 1 to 3%, and one of 512 nothing.
constexpr std::int64_t fewest_rows = 1024;
/// Halves are whole tiles, so that splitting wastes nothing.
constexpr std::int64_t tile_columns = 128;

/// One half of a matrix's columns.
Ref half_of(Ref matrix, int half) {
  ir::Operand& layout = matrix.layout;
  layout.shape[1] /= 2;
  const std::int64_t bytes =
      half * layout.shape[1] * layout.strides[1] * static_cast<std::int64_t>(size_of(layout.dtype));
  matrix.offset += bytes;
  while (bytes % layout.alignment != 0) layout.alignment /= 2;
  return matrix;
}

/// The nodes' inputs that view one buffer, and how many outputs do.
struct Uses {
  std::vector<const Ref*> reads;
  int writes = 0;
  bool is_read_by_maps_alone = true;
};

std::vector<Uses> uses_of(const Graph& graph) {
  std::vector<Uses> uses(graph.buffers.size());
  for (const Node& node : graph.nodes) {
    for (const Ref& input : node.inputs) {
      uses[input.buffer].reads.push_back(&input);
      uses[input.buffer].is_read_by_maps_alone &= node.is<ir::Map>();
    }
    for (const Ref& output : node.outputs) ++uses[output.buffer].writes;
  }
  return uses;
}

bool is_gated(const Graph& graph, const Node& node, std::span<const Uses> uses) {
  if (!node.is<ir::Matmul>() || node.outputs.size() != 1) return false;
  const Ref& result = node.outputs.front();
  const Shape& shape = result.layout.shape;
  const Uses& own = uses[result.buffer];
  if (shape.size() != 2 || shape[0] < fewest_rows || shape[1] % (2 * tile_columns) != 0)
    return false;
  if (graph.buffers[result.buffer].kind != Buffer::Kind::temporary || own.writes != 1 ||
      own.reads.size() != 2 || !own.is_read_by_maps_alone) {
    return false;
  }
  const auto is_half = [&](const Ref* read, int half) {
    return element_count(read->layout.shape) == shape[0] * shape[1] / 2 &&
           graph.overlap(*read, half_of(result, 1 - half)) == Overlap::none;
  };
  return (is_half(own.reads[0], 0) && is_half(own.reads[1], 1)) ||
         (is_half(own.reads[0], 1) && is_half(own.reads[1], 0));
}

}  // namespace

void split_gated_products(Graph& graph) {
  const std::vector<Uses> uses = uses_of(graph);
  std::vector<Node> nodes;
  for (const Node& node : graph.nodes) {
    if (!is_gated(graph, node, uses)) {
      nodes.push_back(node);
      continue;
    }
    for (const int half : {0, 1}) {
      Node& part = nodes.emplace_back(node);
      for (Ref& input : std::span(part.inputs).subspan(1)) input = half_of(input, half);
      part.outputs.front() = half_of(part.outputs.front(), half);
    }
  }
  graph.nodes = std::move(nodes);
}

}  // namespace tenslet::graph
