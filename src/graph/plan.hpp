#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.hpp"
#include "runtime/view.hpp"

namespace tenslet::graph {

using Arguments = std::span<const runtime::View* const>;

/// A graph that has been through every pass. It never changes, so threads may share it.
class Plan {
 public:
  /// A recording of the plan, and the addresses that it is bound to. One thread uses it at a time.
  struct Replay {
    std::unique_ptr<runtime::Recording> recording;
    /// One for each of the plan's relocatable buffers.
    std::vector<runtime::Address> bases;
    const runtime::FaultSlot* fault_slot = nullptr;
  };

  /// `arguments` are those that the graph was traced with.
  Plan(Graph graph, Arguments arguments);

  /// Null if the plan launches nothing.
  runtime::Context* context() const { return graph_.nodes.empty() ? nullptr : graph_.context; }
  /// The size of each buffer of the arena.
  std::span<const std::int64_t> arena_bytes() const { return arena_bytes_; }

  /// Whether a tensor that the function closes over may have been given other data.
  bool is_stale() const;

  /// Whether arguments of the traced layouts also overlap as the traced ones did, where it matters.
  bool fits(Arguments arguments) const { return aliases_of(arguments) == aliases_; }

  /// Queues the plan on the current stream, to which `arena` belongs, once `receive` has taken
  /// its results.
  void run(Arguments arguments, std::span<const runtime::Address> arena, Replay& replay,
           const std::function<void(std::span<const runtime::View>)>& receive) const;

  std::string dump() const;
  const Graph& graph() const { return graph_; }

 private:
  /// Two buffers that span common bytes, of which at least one is written.
  struct Alias {
    BufferId first;
    BufferId second;
    std::int64_t distance;

    friend bool operator==(const Alias&, const Alias&) = default;
  };

  /// A buffer whose address may differ from call to call, and the nodes that use it.
  struct Relocatable {
    BufferId buffer;
    std::vector<std::size_t> nodes;
  };

  class Frame;

  void index_buffers();
  std::vector<Alias> aliases_of(Arguments arguments) const;
  static runtime::Launch launch_of(const Node& node, const Frame& frame);
  void record(const Frame& frame, Replay& replay) const;
  void rebind(const Frame& frame, Replay& replay) const;
  void launch(const Frame& frame, Replay& replay) const;

  Graph graph_;
  /// The first of the arena's buffers, which are the last of the graph's.
  BufferId arena_ = 0;
  std::vector<std::int64_t> arena_bytes_;
  int launches_ = 0;

  std::vector<bool> is_written_;
  bool writes_outside_ = false;
  bool writes_shared_state_ = false;
  /// By the region of their storage.
  std::unordered_multimap<const void*, BufferId> captured_;
  std::vector<Alias> aliases_;

  /// The buffers that each call allocates, and for each buffer its place among them.
  std::vector<BufferId> fresh_;
  std::vector<std::size_t> fresh_index_;
  std::vector<Relocatable> relocatables_;
  bool checks_indices_ = false;
  /// The nodes that check indices, or read whether a check has failed.
  std::vector<std::size_t> fault_users_;
  /// The buffers, other than the arena, that some node uses.
  std::vector<std::pair<BufferId, runtime::Access>> accesses_;
  /// Each captured storage with the rebind count that it had, side by side for a quick check.
  std::vector<std::pair<const runtime::Storage*, std::uint32_t>> watched_;
};

}  // namespace tenslet::graph
