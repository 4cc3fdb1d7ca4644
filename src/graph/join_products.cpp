// A layer with a LoRA adapter adds a thin product to its own, and so does its gradient. As further
// steps along k of one product, their sum needs no pass over the result.
#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "graph/passes.hpp"
#include "graph/schedule.hpp"

namespace tenslet::graph {
namespace {

/// How far back the other product is looked for: the nodes of one layer.
constexpr std::size_t max_distance = 16;

bool uses(std::span<const Ref> refs, BufferId buffer) {
  return std::ranges::count(refs, buffer, &Ref::buffer) > 0;
}

/// The instruction that adds the product to another input, if nothing else uses either of them.
std::optional<ir::Value> sum_with_product(const ir::Expr& expr, ir::Word input) {
  const auto is_term = [&](ir::Value value) {
    const ir::Instruction& instruction = expr.code[value];
    return instruction.op == ir::Op::input &&
           (instruction.immediate == 0 || instruction.immediate == input);
  };
  if (std::ranges::any_of(expr.results, is_term)) return std::nullopt;
  std::optional<ir::Value> sum;
  for (std::size_t at = 0; at < expr.code.size(); ++at) {
    const ir::Instruction& instruction = expr.code[at];
    const auto arguments = std::span(instruction.arguments).first(ir::arity(instruction.op));
    const auto terms = std::ranges::count_if(arguments, is_term);
    if (terms == 0) continue;
    if (sum || instruction.op != ir::Op::add || terms != 2 || arguments[0] == arguments[1]) {
      return std::nullopt;
    }
    sum = static_cast<ir::Value>(at);
  }
  return sum;
}

/// `later` adds its input number `input`, which is the result of `earlier`, to its product.
std::optional<Node> as_one_product(const Node& earlier, Node later, std::size_t input) {
  const auto& first = std::get<ir::Matmul>(earlier.primitive);
  auto& second = std::get<ir::Matmul>(later.primitive);
  const std::optional<ir::Value> sum = sum_with_product(second.epilogue, input - 1);
  if (!sum || first.epilogue != ir::Expr::identity(ir::Type::f32) || earlier.inputs.size() != 2 ||
      first.settings != second.settings) {
    return std::nullopt;
  }
  second.epilogue.code[*sum] = {.op = ir::Op::input, .type = ir::Type::f32};
  drop_dead_code(later);

  std::vector<Ref> factors = earlier.inputs;
  if (factors[0].layout.shape[-1] > later.inputs[0].layout.shape[-1]) {
    std::ranges::swap_ranges(factors, later.inputs);
  }
  later.inputs.insert(later.inputs.end(), factors.begin(), factors.end());
  later.name = earlier.name + ", " + later.name;
  return later;
}

class ProductJoiner {
 public:
  explicit ProductJoiner(Graph& graph)
      : graph_(graph),
        live_ranges_(live_ranges_of(graph, schedule_of(graph))),
        is_joined_(graph.nodes.size()) {}

  void run() {
    for (std::size_t at = 0; at < graph_.nodes.size(); ++at) {
      if (!graph_.nodes[at].is<ir::Matmul>()) continue;
      for (std::size_t input = 2; input < graph_.nodes[at].inputs.size(); ++input) {
        if (join(at, input)) break;
      }
    }
    std::vector<Node> kept;
    for (std::size_t at = 0; at < graph_.nodes.size(); ++at) {
      if (!is_joined_[at]) kept.push_back(std::move(graph_.nodes[at]));
    }
    graph_.nodes = std::move(kept);
  }

 private:
  bool join(std::size_t at, std::size_t input) {
    const std::optional<std::size_t> source = only_source(at, graph_.nodes[at].inputs[input]);
    if (!source) return false;
    std::optional<Node> joined = as_one_product(graph_.nodes[*source], graph_.nodes[at], input);
    if (!joined || !graph_.context->backend().supports(joined->problem())) return false;
    graph_.nodes[at] = std::move(*joined);
    is_joined_[*source] = true;
    return true;
  }

  /// The product that writes `term` for node number `at` alone, if it could as well run there.
  std::optional<std::size_t> only_source(std::size_t at, const Ref& term) const {
    const Node& reader = graph_.nodes[at];
    const auto [first, last] = live_ranges_[term.buffer];
    const Node& source = graph_.nodes[first];
    const bool is_spent = last == at || std::ranges::count(reader.outputs, term) > 0;
    if (graph_.buffers[term.buffer].kind != Buffer::Kind::temporary || !is_spent || first == at ||
        at - first > max_distance || is_joined_[first] || !source.is<ir::Matmul>() ||
        source.outputs != std::vector{term} ||
        std::ranges::count(reader.inputs, term.buffer, &Ref::buffer) != 1) {
      return std::nullopt;
    }
    RefSet factors(graph_);
    for (const Ref& factor : source.inputs) factors.add(factor);
    const auto is_factor = [&](const Ref& output) { return factors.overlaps(output); };
    for (std::size_t other = first + 1; other <= at; ++other) {
      const Node& node = graph_.nodes[other];
      const bool uses_term = uses(node.inputs, term.buffer) || uses(node.outputs, term.buffer);
      if ((other < at && uses_term) || std::ranges::any_of(node.outputs, is_factor)) {
        return std::nullopt;
      }
    }
    return first;
  }

  Graph& graph_;
  std::vector<LiveRange> live_ranges_;
  /// For each node, whether a later one has taken over its product.
  std::vector<bool> is_joined_;
};

}  // namespace

void join_products(Graph& graph) { ProductJoiner(graph).run(); }

}  // namespace tenslet::graph
