// Fusion joins a node to the one that wrote an input of its, where the two views of that input are
// the same elements, once each. So nothing is ever computed twice. The joined node takes the
// consumer's place, and the nodes between that depend on the producer move to just after it.
#include <algorithm>
#include <array>
#include <iterator>
#include <list>
#include <optional>

#include "base/shape.hpp"
#include "graph/merge.hpp"
#include "graph/passes.hpp"
#include "graph/reindex.hpp"
#include "graph/schedule.hpp"

namespace tenslet::graph {
namespace {

using Position = std::list<Node>::iterator;

/// How far back a producer is looked for, which keeps the pass linear in a long unrolled loop.
constexpr int max_distance = 1024;

template <class Primitive>
bool is(const Node& node) {
  return node.is<Primitive>();
}

/// A Map of one tensor, and of others that are broadcast: a bias, or a frozen norm.
bool is_broadcast_map(const Node& node) {
  const auto is_broadcast = [](const Ref& input) { return runtime::overlaps_itself(input.layout); };
  return node.is<ir::Map>() && node.inputs.size() > 1 &&
         std::ranges::count_if(node.inputs, is_broadcast) + 1 == std::ssize(node.inputs);
}

struct Rule {
  bool (*is_producer)(const Node&);
  bool (*is_consumer)(const Node&);
  std::optional<Node> (*merge)(const Graph&, Pair);
};

/// A convolution takes its own norm first, or where two branches meet, one epilogue would hold both
/// norms' vectors in its registers.
///
/// Maps then join one another, so that a back end judges a whole chain and not its parts, which
/// have more outputs. An epilogue hides its traffic behind the multiply, so it has the next pick.
constexpr std::array<Rule, 6> rules{{
    {is<ir::Conv>, is_broadcast_map, merge_expressions},
    {is_elementwise, is_elementwise, merge_expressions},
    {has_epilogue, is_elementwise, merge_expressions},
    {is_elementwise, is<ir::Reduce>, merge_expressions},
    {is<ir::Norm>, is<ir::Quantize>, merge_quantize},
    {is<ir::Map>, is<ir::Norm>, merge_residual},
}};

/// Whether it takes enough memory that freeing it early is worth a launch.
bool is_large(const Ref& ref) { return element_count(ref.layout.shape) >= 1 << 14; }

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph),
        nodes_(std::move_iterator(graph.nodes.begin()), std::move_iterator(graph.nodes.end())),
        is_region_written_(graph.buffers.size()),
        reads_(graph.buffers.size()) {
    // Nothing is joined across the start of a checkpoint's recomputation. That would pull it into
    // the forward pass, or delay an earlier one's gradients, and so keep the results of both live.
    std::uint64_t latest = 0;
    for (Node& node : nodes_) {
      node.recomputation = latest = std::max(latest, node.recomputation);
      count_reads(node, 1);
      for (const Ref& output : node.outputs) is_region_written_[graph.region(output)] = true;
    }
  }

  void apply(const Rule& rule) {
    for (auto consumer = nodes_.begin(); consumer != nodes_.end(); ++consumer) {
      while (rule.is_consumer(*consumer) && absorb_a_producer(rule, consumer)) {
      }
    }
  }

  std::vector<Node> take_nodes() {
    return {std::move_iterator(nodes_.begin()), std::move_iterator(nodes_.end())};
  }

 private:
  /// Tries the last writer of each input, the nearest first.
  bool absorb_a_producer(const Rule& rule, Position consumer) {
    std::vector<const Ref*> unmatched;
    for (const Ref& input : consumer->inputs) {
      if (is_region_written_[graph_.region(input)]) unmatched.push_back(&input);
    }
    auto producer = consumer;
    for (int distance = 0; distance < max_distance; ++distance) {
      if (unmatched.empty() || producer == nodes_.begin()) break;
      --producer;
      for (const Ref& output : producer->outputs) {
        const auto is_fed = [&](const Ref* input) { return meet(output, *input); };
        const auto link = std::ranges::find_if(unmatched, is_fed);
        if (link == unmatched.end()) continue;
        if (rule.is_producer(*producer) && join(rule, producer, output, consumer, **link)) {
          return true;
        }
        std::erase_if(unmatched, is_fed);
      }
    }
    return false;
  }

  bool join(const Rule& rule, Position producer, const Ref& output, Position consumer,
            const Ref& input) {
    if (graph_.position(output) != graph_.position(input)) return false;
    if (producer->recomputation != consumer->recomputation) return false;
    if (producer->is<ir::Copy>() && consumer->is<ir::Copy>()) return false;
    if (add_to_one_total(producer, consumer)) return false;

    Pair pair{with_copy_as_map(*producer), with_copy_as_map(*consumer)};
    const bool is_aligned =
        output.layout == input.layout ||
        (pair.producer.is<ir::Map>() && reindex(pair.producer, output.layout, input.layout)) ||
        (pair.consumer.is<ir::Map>() && reindex(pair.consumer, input.layout, output.layout));
    if (!is_aligned) return false;
    const std::optional<std::vector<Position>> delayed = nodes_to_delay(producer, consumer);
    if (!delayed) return false;
    // A scalar, such as a loss's factor, saves one launch by waiting for its last reader. Large
    // work that waited with it would keep its operands live meanwhile.
    const auto writes_much = [](Position node) {
      return std::ranges::any_of(node->outputs, is_large);
    };
    if (element_count(output.layout.shape) == 1 && std::ranges::any_of(*delayed, writes_much))
      return false;

    for (const Ref& written : producer->outputs) {
      pair.is_kept.push_back(is_seen_elsewhere(written, producer, consumer));
    }
    std::optional<Node> fused = rule.merge(graph_, std::move(pair));
    if (!fused || has_forbidden_overlap(*fused)) return false;
    if (!graph_.context->backend().supports(fused->problem())) return false;

    fused->name = producer->name + ", " + consumer->name;
    count_reads(*producer, -1);
    count_reads(*consumer, -1);
    count_reads(*fused, 1);
    *consumer = std::move(*fused);
    nodes_.erase(producer);
    const auto after = std::next(consumer);
    for (const auto node : *delayed) nodes_.splice(after, nodes_, node);
    return true;
  }

  /// Whether both update a large tensor in place, with a product between them, as when a gradient
  /// is summed over several backward passes. Joined, they would keep every term live until the
  /// last.
  bool add_to_one_total(Position producer, Position consumer) const {
    const auto is_total = [&](const Ref& output) {
      const auto is_same = [&](const Ref& operand) { return meet(output, operand); };
      return is_large(output) && std::ranges::any_of(producer->inputs, is_same) &&
             std::ranges::any_of(consumer->outputs, is_same);
    };
    return std::ranges::any_of(producer->outputs, is_total) &&
           std::any_of(std::next(producer), consumer, is<ir::Matmul>);
  }

  /// The nodes between the two that must follow the producer. There is no answer if one of them
  /// must also precede the consumer.
  std::optional<std::vector<Position>> nodes_to_delay(Position producer, Position consumer) const {
    AccessSet moving(graph_, *producer);
    const AccessSet staying(graph_, *consumer);
    std::vector<Position> delayed;
    for (auto node = std::next(producer); node != consumer; ++node) {
      if (!moving.conflicts_with(*node)) continue;
      if (staying.conflicts_with(*node)) return std::nullopt;
      moving.add(*node);
      delayed.push_back(node);
    }
    return delayed;
  }

  bool is_seen_elsewhere(const Ref& output, Position producer, Position consumer) const {
    if (graph_.buffers[output.buffer].kind != Buffer::Kind::temporary) return true;
    const auto reads_by = [&](Position node) {
      return std::ranges::count(node->inputs, output.buffer, &Ref::buffer);
    };
    if (reads_[output.buffer] == reads_by(producer) + reads_by(consumer)) return false;

    const auto is_fed = [&](const Ref& input) { return meet(output, input); };
    for (auto node = std::next(producer); node != nodes_.end(); ++node) {
      if (node != consumer && std::ranges::any_of(node->inputs, is_fed)) return true;
    }
    return false;
  }

  /// Each node kept the primitives' rules on overlap, but the two together may not.
  bool has_forbidden_overlap(const Node& node) const {
    for (const Ref& output : node.outputs) {
      for (const Ref& other : node.outputs) {
        if (&other != &output && meet(output, other)) return true;
      }
      for (std::size_t at = 0; at < node.inputs.size(); ++at) {
        const Overlap overlap = graph_.overlap(output, node.inputs[at]);
        if (overlap == Overlap::partial) return true;
        if (overlap == Overlap::same && !ir::may_overwrite(node.primitive, at)) return true;
      }
    }
    return false;
  }

  bool meet(const Ref& a, const Ref& b) const { return graph_.overlap(a, b) != Overlap::none; }

  void count_reads(const Node& node, int change) {
    for (const Ref& input : node.inputs) reads_[input.buffer] += change;
  }

  const Graph& graph_;
  std::list<Node> nodes_;
  std::vector<bool> is_region_written_;
  /// For each buffer, how many inputs view it.
  std::vector<int> reads_;
};

}  // namespace

void fuse(Graph& graph) {
  Fuser fuser(graph);
  for (const Rule& rule : rules) fuser.apply(rule);
  graph.nodes = fuser.take_nodes();
}

}  // namespace tenslet::graph
