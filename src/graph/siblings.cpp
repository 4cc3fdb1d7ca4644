// Horizontal fusion, of nodes that do not feed one another: sums or Maps that read the same input
// share a pass over it. Small Maps with the same body share a launch, as do the parts of a tensor.
#include "graph/siblings.hpp"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "base/shape.hpp"
#include "graph/merge.hpp"
#include "graph/schedule.hpp"
#include "ir/words.hpp"

namespace tenslet::graph {
namespace {

/// A Map over buffers up to this size costs its launch and little else. Moving it also keeps
/// nothing of any size alive for longer.
constexpr std::int64_t small_bytes = std::int64_t{32} << 10;
/// Fewer Maps are not worth another kernel to compile.
constexpr std::size_t min_batch = 4;
/// How many batches a Map is compared with, which keeps the pass linear.
constexpr std::size_t max_open_batches = 32;
/// Each join copies both Maps, so a run of them is cut here to keep the pass linear.
constexpr std::size_t max_joined_outputs = 16;

bool writes_operand_of(const Graph& graph, const Node& writer, const Node& other) {
  return std::ranges::any_of(writer.outputs, [&](const Ref& output) {
    const auto meets = [&](const Ref& ref) { return graph.overlap(output, ref) != Overlap::none; };
    return std::ranges::any_of(other.inputs, meets) || std::ranges::any_of(other.outputs, meets);
  });
}

const ir::Reduce* as_float_sum(const Node& node) {
  const auto* reduce = std::get_if<ir::Reduce>(&node.primitive);
  const bool is_sum = reduce != nullptr && reduce->kind == ir::Reduce::Kind::sum;
  return is_sum && node.outputs.front().layout.dtype == float32 ? reduce : nullptr;
}

std::optional<Node> joined_sums(const Graph& graph, const Node& first, const Node& second) {
  const ir::Reduce* const a = as_float_sum(first);
  const ir::Reduce* const b = as_float_sum(second);
  if (a == nullptr || b == nullptr || a->axes != b->axes) return std::nullopt;
  if (std::ranges::find_first_of(first.inputs, second.inputs) == first.inputs.end() ||
      writes_operand_of(graph, first, second) || writes_operand_of(graph, second, first)) {
    return std::nullopt;
  }
  // Prologues join as the bodies of Maps do.
  Pair pair{first, second, std::vector(first.outputs.size(), true)};
  pair.producer.primitive = ir::Map{a->prologue};
  pair.consumer.primitive = ir::Map{b->prologue};
  std::optional<Node> joined = merge_expressions(graph, std::move(pair));
  if (!joined || joined->inputs.empty()) return std::nullopt;
  joined->primitive = ir::Reduce{a->kind, a->axes, *joined->expression()};
  joined->name = first.name + " beside " + second.name;
  if (!graph.context->backend().supports(joined->problem())) return std::nullopt;
  return joined;
}

/// For two Maps of one shape, if they are independent.
std::optional<Node> side_by_side(const Graph& graph, const Node& first, const Node& second) {
  if (writes_operand_of(graph, first, second) || writes_operand_of(graph, second, first)) {
    return std::nullopt;
  }
  std::optional<Node> joined =
      merge_expressions(graph, {first, second, std::vector(first.outputs.size(), true)});
  if (!joined || !graph.context->backend().supports(joined->problem())) return std::nullopt;
  joined->name = first.name + " beside " + second.name;
  return joined;
}

/// For two that read the very same inputs, as the halves of a rotation do.
std::optional<Node> joined_maps(const Graph& graph, const Node& first, const Node& second) {
  if (!first.is<ir::Map>() || !second.is<ir::Map>() || first.inputs.empty() ||
      first.outputs.size() + second.outputs.size() > max_joined_outputs ||
      !std::ranges::is_permutation(first.inputs, second.inputs)) {
    return std::nullopt;
  }
  return side_by_side(graph, first, second);
}

/// A Map as it is, or a Copy between equal dtypes as a Map of words.
std::optional<Node> as_map(Node node) {
  if (node.is<ir::Map>()) return node;
  ir::Operand& from = node.inputs.front().layout;
  ir::Operand& to = node.outputs.front().layout;
  if (from.dtype != to.dtype) return std::nullopt;
  for (int axis = 0; axis < to.rank(); ++axis) {
    const std::optional<ir::Operand> read = ir::as_words(from, axis);
    const std::optional<ir::Operand> written = ir::as_words(to, axis);
    if (!read || !written) continue;
    from = *read;
    to = *written;
    return with_copy_as_map(std::move(node));
  }
  return std::nullopt;
}

/// For two that write parts of one tensor that are alike, as in a concatenation.
std::optional<Node> joined_parts(const Graph& graph, const Node& first, const Node& second) {
  const auto suits = [&](const Node& node) {
    return node.is<ir::Map>() || (node.is<ir::Copy>() && !reads_fault_flag(graph, node));
  };
  if (!suits(first) || !suits(second) ||
      first.outputs.front().buffer != second.outputs.front().buffer ||
      first.outputs.size() + second.outputs.size() > ir::parts_per_map) {
    return std::nullopt;
  }
  const std::optional<Node> a = as_map(first);
  const std::optional<Node> b = as_map(second);
  if (!a || !b) return std::nullopt;
  const ir::Operand& part = a->outputs.front().layout;
  const ir::Operand& next = b->outputs.front().layout;
  if (part.dtype != next.dtype || part.shape != next.shape || part.strides != next.strides) {
    return std::nullopt;
  }
  return side_by_side(graph, *a, *b);
}

template <class Join>
void join_neighbours(Graph& graph, const Join& join) {
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    std::optional<Node> joined;
    if (!nodes.empty()) joined = join(graph, nodes.back(), node);
    if (joined) nodes.pop_back();
    nodes.push_back(std::move(joined ? *joined : node));
  }
  graph.nodes = std::move(nodes);
}

/// Maps that may run at once, or any one node.
using Batch = std::vector<Node>;

bool is_small_map(const Graph& graph, const Node& node) {
  const auto* map = std::get_if<ir::Map>(&node.primitive);
  if (map == nullptr || node.inputs.empty()) return false;
  if (map->body.uses_position() || map->body.uses_i64()) return false;
  const auto suits = [&](const Ref& ref) {
    const ir::Operand& layout = ref.layout;
    return graph.buffers[ref.buffer].bytes <= small_bytes && layout.dtype != bool_ &&
           !is_fp8(layout.dtype) && layout.strides == contiguous_strides(layout.shape);
  };
  return std::ranges::all_of(node.inputs, suits) && std::ranges::all_of(node.outputs, suits);
}

bool are_alike(const Node& a, const Node& b) {
  const auto dtype = [](const Ref& ref) { return ref.layout.dtype; };
  return a.scalars == b.scalars && std::ranges::equal(a.inputs, b.inputs, {}, dtype, dtype) &&
         std::ranges::equal(a.outputs, b.outputs, {}, dtype, dtype) &&
         std::get<ir::Map>(a.primitive) == std::get<ir::Map>(b.primitive);
}

/// Which places in a list of batches use each region.
class Uses {
 public:
  explicit Uses(const Graph& graph)
      : graph_(graph), after_reads_(graph.buffers.size()), after_writes_(graph.buffers.size()) {}

  /// The first place that follows all that the batch must follow.
  std::size_t earliest_place(const Batch& batch) const {
    std::size_t place = 0;
    for (const Node& node : batch) {
      for (const Ref& input : node.inputs) {
        place = std::max(place, after_writes_[graph_.region(input)]);
      }
      for (const Ref& output : node.outputs) {
        const BufferId region = graph_.region(output);
        place = std::max({place, after_writes_[region], after_reads_[region]});
      }
    }
    return place;
  }

  void add(const Batch& batch, std::size_t place) {
    const auto note = [&](const std::vector<Ref>& refs, std::vector<std::size_t>& after) {
      for (const Ref& ref : refs) {
        after[graph_.region(ref)] = std::max(after[graph_.region(ref)], place + 1);
      }
    };
    for (const Node& node : batch) {
      note(node.inputs, after_reads_);
      note(node.outputs, after_writes_);
    }
  }

 private:
  const Graph& graph_;
  std::vector<std::size_t> after_reads_;
  std::vector<std::size_t> after_writes_;
};

/// Moves each batch of small Maps up into an earlier one like it, where nothing is in the way.
std::vector<Batch> moved_up(const Graph& graph, std::vector<Batch> batches) {
  std::vector<Batch> placed;
  std::vector<std::size_t> open;
  Uses uses(graph);
  for (Batch& batch : batches) {
    std::size_t place = placed.size();
    if (is_small_map(graph, batch.front())) {
      const std::size_t earliest = uses.earliest_place(batch);
      const auto match = std::ranges::find_if(open, [&](std::size_t at) {
        return at >= earliest && are_alike(placed[at].front(), batch.front());
      });
      if (match != open.end()) {
        place = *match;
        open.erase(match);
      } else if (open.size() == max_open_batches) {
        open.erase(open.begin());
      }
      open.push_back(place);
    }
    uses.add(batch, place);
    if (place == placed.size()) placed.emplace_back();
    std::ranges::move(batch, std::back_inserter(placed[place]));
  }
  return placed;
}

Node as_for_each(const Batch& batch) {
  const Node& first = batch.front();
  Node node{.name = first.name,
            .primitive = ir::ForEach{std::get<ir::Map>(first.primitive).body,
                                     static_cast<int>(batch.size())},
            .scalars = first.scalars};
  for (const auto refs : {&Node::inputs, &Node::outputs}) {
    for (std::size_t list = 0; list < (first.*refs).size(); ++list) {
      for (const Node& item : batch) (node.*refs).push_back((item.*refs)[list]);
    }
  }
  return node;
}

}  // namespace

void join_maps(Graph& graph) { join_neighbours(graph, joined_maps); }

void join_parts(Graph& graph) { join_neighbours(graph, joined_parts); }

void join_sums(Graph& graph) { join_neighbours(graph, joined_sums); }

void batch_small_maps(Graph& graph) {
  if (graph.nodes.empty() || !graph.context->backend().runs_for_each()) return;
  std::vector<Batch> batches;
  for (Node& node : graph.nodes) batches.emplace_back().push_back(std::move(node));
  // Up, for what is ready early, as a frozen norm's scale is. Then down, for what is needed late,
  // as a bias's gradient is: two nodes conflict whichever way the list is read.
  for (int turn = 0; turn < 2; ++turn) {
    batches = moved_up(graph, std::move(batches));
    std::ranges::reverse(batches);
  }
  graph.nodes.clear();
  for (Batch& batch : batches) {
    if (batch.size() >= min_batch) {
      graph.nodes.push_back(as_for_each(batch));
    } else {
      std::ranges::move(batch, std::back_inserter(graph.nodes));
    }
  }
}

}  // namespace tenslet::graph
