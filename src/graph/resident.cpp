// Lowers each stretch of a decoding step to one resident kernel, where the back end has one. A
// stretch grows node by node, for as long as the back end takes the node and its operands keep the
// rules of `ir::Resident`.
#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "graph/merge.hpp"
#include "graph/passes.hpp"
#include "graph/schedule.hpp"

namespace tenslet::graph {
namespace {

using Phase = ir::Resident::Phase;
using Slot = ir::Resident::Slot;

/// With fewer, the launch of a resident kernel costs more than the gaps that it closes.
constexpr std::ptrdiff_t fewest_products = 8;
/// Of a product in a decoding step. A back end may take fewer.
constexpr std::int64_t most_rows = 4;
/// About as many addresses as a kernel's parameters hold.
constexpr std::size_t most_operands = 3000;
/// Of a buffer that passes between phases. It is enough for the logits of any vocabulary.
constexpr std::int64_t most_passed_bytes = 1 << 21;

bool is_few_row_product(const Node& node) {
  if (!node.is<ir::Matmul>() && !node.is<ir::QuantizedMatmul>()) return false;
  const Shape& shape = node.outputs.front().layout.shape;
  return shape.size() == 2 && shape[0] <= most_rows;
}

std::optional<Phase> phase_of(const Node& node) {
  const ir::Primitive primitive = (is_elementwise(node) ? with_copy_as_map(node) : node).primitive;
  const ir::Expr* const expr = ir::expression_of(primitive);
  if (expr != nullptr && expr->uses_i64()) return std::nullopt;
  return std::visit(
      [](const auto& alternative) -> std::optional<Phase> {
        if constexpr (requires { Phase{.primitive = alternative}; }) {
          return Phase{.primitive = alternative};
        }
        return std::nullopt;
      },
      primitive);
}

/// Calls `visit` with the offset in its buffer of each element of a view, from `axis` inwards.
template <class Visit>
void for_each_element(const ir::Operand& layout, std::int64_t offset, const Visit& visit,
                      int axis = 0) {
  if (axis == layout.rank()) return visit(offset);
  const std::int64_t pitch =
      layout.strides[axis] * static_cast<std::int64_t>(size_of(layout.dtype));
  for (std::int64_t at = 0; at < (pitch == 0 ? 1 : layout.shape[axis]); ++at) {
    for_each_element(layout, offset + at * pitch, visit, axis + 1);
  }
}

class Stretch {
 public:
  Stretch(const Graph& graph, std::size_t first, std::size_t limit) : graph_(graph), first_(first) {
    while (end() < limit && admit(graph.nodes[end()])) {
    }
  }

  std::size_t end() const { return first_ + phases_.size(); }
  std::span<const Node> nodes() const {
    return std::span(graph_.nodes).subspan(first_, phases_.size());
  }

  Node lower(std::span<const LiveRange> ranges) const {
    Node lowered{.name = "decoding step", .primitive = ir::Resident{}};
    Places places;
    for (std::size_t at = 0; at < phases_.size(); ++at) {
      append(lowered, places, graph_.nodes[first_ + at], phases_[at], [&](const Ref& output) {
        const Buffer& buffer = graph_.buffers[output.buffer];
        return buffer.kind != Buffer::Kind::temporary || ranges[output.buffer].last >= end();
      });
    }
    return lowered;
  }

 private:
  /// Where each buffer that passes between phases starts in the scratch memory.
  using Places = std::map<BufferId, std::int64_t>;

  static bool is_cache(const Node& node, const Ref& output) {
    return node.is<ir::CachedAttention>() && &output != &node.outputs.front();
  }

  /// Whether the phases so far have written all of it, as elements that they can pass on. A reader
  /// would wait in vain for any other.
  bool is_passable(const Ref& input) const {
    const Buffer& buffer = graph_.buffers[input.buffer];
    const bool is_own =
        buffer.kind == Buffer::Kind::temporary || buffer.kind == Buffer::Kind::result;
    if (!is_own || buffer.bytes > most_passed_bytes || !is_float(input.layout.dtype)) return false;
    std::vector<bool> is_written(buffer.bytes);
    for (auto [entry, last] = writes_.neighbours(input); entry != last; ++entry) {
      const Ref& output = *entry->second;
      if (output.buffer != input.buffer || output.layout.dtype != input.layout.dtype) return false;
      for_each_element(output.layout, output.offset, [&](auto at) { is_written[at] = true; });
    }
    bool is_whole = true;
    for_each_element(input.layout, input.offset, [&](auto at) { is_whole &= is_written[at]; });
    return is_whole;
  }

  /// Blocks do not wait for one another's reads, so nothing that was read is written afterwards.
  bool is_safe_to_write(const Node& node, const Ref& output) const {
    const auto overlaps = [&](const Ref& input) {
      return graph_.overlap(input, output) != Overlap::none;
    };
    return !writes_.overlaps(output) && !reads_.overlaps(output) &&
           (is_cache(node, output) || std::ranges::none_of(node.inputs, overlaps));
  }

  bool admit(const Node& node) {
    const std::optional<Phase> phase = phase_of(node);
    operands_ += node.inputs.size() + 2 * node.outputs.size();
    if (!phase || operands_ > most_operands) return false;
    for (const Ref& input : node.inputs) {
      if (caches_.overlaps(input) || (writes_.overlaps(input) && !is_passable(input))) return false;
    }
    for (const Ref& output : node.outputs) {
      if (!is_safe_to_write(node, output)) return false;
    }

    Node alone{.primitive = ir::Resident{}};
    Places places;
    append(alone, places, node, *phase, [](const Ref&) { return true; });
    if (!graph_.context->backend().supports(alone.problem())) return false;

    for (const Ref& input : node.inputs) reads_.add(input);
    for (const Ref& output : node.outputs) {
      (is_cache(node, output) ? caches_ : writes_).add(output);
    }
    phases_.push_back(*phase);
    return true;
  }

  template <class IsSeenLater>
  void append(Node& lowered, Places& places, const Node& node, Phase phase,
              const IsSeenLater& is_seen_later) const {
    auto& resident = std::get<ir::Resident>(lowered.primitive);
    const auto in_scratch = [&](const Ref& ref, int result) {
      const auto [place, is_new] = places.try_emplace(ref.buffer, resident.scratch_bytes);
      const std::int64_t bytes = graph_.buffers[ref.buffer].bytes;
      if (is_new) resident.scratch_bytes += round_up(bytes, runtime::block_alignment);
      return Slot{.layout = ref.layout, .offset = place->second + ref.offset, .result = result};
    };
    const auto among = [](std::vector<Ref>& operands, const Ref& ref, int result) {
      operands.push_back(ref);
      return Slot{
          .layout = ref.layout, .number = static_cast<int>(operands.size()) - 1, .result = result};
    };

    for (const Ref& input : node.inputs) {
      phase.inputs.push_back(writes_.overlaps(input) ? in_scratch(input, 0)
                                                     : among(lowered.inputs, input, 0));
    }
    for (int result = 0; const Ref& output : node.outputs) {
      const bool is_passed = !is_cache(node, output) && reads_.overlaps(output);
      if (is_passed) phase.outputs.push_back(in_scratch(output, result));
      if (!is_passed || is_seen_later(output)) {
        phase.outputs.push_back(among(lowered.outputs, output, result));
      }
      ++result;
    }
    phase.first_scalar = static_cast<int>(lowered.scalars.size());
    lowered.scalars.insert(lowered.scalars.end(), node.scalars.begin(), node.scalars.end());
    resident.phases.push_back(std::move(phase));
  }

  const Graph& graph_;
  std::size_t first_;
  /// Still without their operands.
  std::vector<Phase> phases_;
  std::size_t operands_ = 0;
  RefSet reads_{graph_};
  /// What the phases write, with the KV caches apart.
  RefSet writes_{graph_};
  RefSet caches_{graph_};
};

/// Appends the stretch that starts at `first`, lowered if it can be, and gives its end. Phases that
/// each fit a kernel may not fit one together, so a stretch that is refused is halved.
std::size_t append_stretch(std::vector<Node>& nodes, const Graph& graph,
                           std::span<const LiveRange> ranges, std::size_t first) {
  std::size_t end = first + 1;
  for (std::size_t limit = graph.nodes.size();;) {
    const Stretch stretch(graph, first, limit);
    end = std::max(end, stretch.end());
    if (std::ranges::count_if(stretch.nodes(), is_few_row_product) < fewest_products) break;
    Node lowered = stretch.lower(ranges);
    if (graph.context->backend().supports(lowered.problem())) {
      nodes.push_back(std::move(lowered));
      return stretch.end();
    }
    limit = std::midpoint(first, stretch.end());
  }
  for (std::size_t at = first; at < end; ++at) nodes.push_back(graph.nodes[at]);
  return end;
}

}  // namespace

void lower_decoding_steps(Graph& graph) {
  if (std::ranges::count_if(graph.nodes, is_few_row_product) < fewest_products) return;
  const std::vector<LiveRange> ranges = live_ranges_of(graph, schedule_of(graph));
  std::vector<Node> nodes;
  for (std::size_t at = 0; at < graph.nodes.size();) at = append_stretch(nodes, graph, ranges, at);
  graph.nodes = std::move(nodes);
}

}  // namespace tenslet::graph
