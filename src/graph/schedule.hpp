// What an order of nodes implies: which of them may change places, and how long buffers live.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/graph.hpp"

namespace tenslet::graph {

/// Nodes in an order, which is cheap to copy and to try changes on.
using Schedule = std::vector<const Node*>;

Schedule schedule_of(const Graph& graph);

/// Gives the graph copies of these nodes, in place of its own.
void apply_schedule(Graph& graph, const Schedule& schedule);

/// Whether the node reads `runtime::fault_flag`, which any node that checks indices may write.
bool reads_fault_flag(const Graph& graph, const Node& node);

/// Some operands, by the memory that they lie in. They must outlive it.
class RefSet {
 public:
  explicit RefSet(const Graph& graph) : graph_(graph) {}

  void add(const Ref& ref) { refs_.emplace(graph_.region(ref), &ref); }

  /// The range of those that lie in the same memory as `ref`, whether or not they overlap it.
  auto neighbours(const Ref& ref) const { return refs_.equal_range(graph_.region(ref)); }

  bool overlaps(const Ref& ref) const;

 private:
  const Graph& graph_;
  std::unordered_multimap<BufferId, const Ref*> refs_;
};

/// All that some nodes read and write. They must outlive it.
class AccessSet {
 public:
  AccessSet(const Graph& graph, const Node& node) : graph_(graph) { add(node); }

  void add(const Node& node);

  /// Whether the order of `node` and these nodes matters.
  bool conflicts_with(const Node& node) const;

 private:
  const Graph& graph_;
  RefSet reads_{graph_};
  RefSet writes_{graph_};
  bool reads_fault_flag_ = false;
  bool checks_indices_ = false;
};

/// Puts `joined` in the place of two nodes that are independent of each other, and after it those
/// between them that must follow the first. Returns false, and changes nothing, if one of those
/// must also precede the second.
bool join_siblings(const Graph& graph, Schedule& schedule, std::size_t first, std::size_t second,
                   const Node& joined);

/// The first and last nodes that use a buffer.
struct LiveRange {
  std::size_t first = std::numeric_limits<std::size_t>::max();
  std::size_t last = 0;
};

std::vector<LiveRange> live_ranges_of(const Graph& graph, const Schedule& schedule);

/// An input that dies with node number `at`, and whose place its new `output` may take. Or null.
const Ref* reusable_input_for(const Graph& graph, std::span<const LiveRange> live_ranges,
                              const Node& node, std::size_t at, const Ref& output);

}  // namespace tenslet::graph
