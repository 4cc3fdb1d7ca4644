// Memory planning: buffers whose live ranges do not overlap share the arena's bytes.
#include <algorithm>
#include <functional>
#include <limits>

#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "graph/passes.hpp"

namespace tenslet::graph {
namespace {

/// Far more than any device has, and far from overflow.
constexpr std::int64_t max_arena_bytes = std::int64_t{1} << 60;

struct Allocation {
  std::int64_t bytes = 0;
  /// The first and last nodes that use it.
  std::size_t first = std::numeric_limits<std::size_t>::max();
  std::size_t last = 0;
  /// Where it lies: in which of the arena's buffers, and how far in.
  std::size_t slot = 0;
  std::int64_t offset = 0;

  bool interferes(const Allocation& other) const {
    return first <= other.last && other.first <= last;
  }
};

template <class Visit>
void for_each_temporary(Graph& graph, const Visit& visit) {
  for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
    Node& node = graph.nodes[at];
    const auto visit_if_temporary = [&](Ref& ref) {
      if (graph.buffers[ref.buffer].kind == Buffer::Kind::temporary) visit(ref, at);
    };
    std::ranges::for_each(node.inputs, visit_if_temporary);
    std::ranges::for_each(node.outputs, visit_if_temporary);
    if (node.kernel->workspace_bytes > 0) visit(node.workspace, at);
  }
}

std::vector<Allocation*> largest_first(std::vector<Allocation>& allocations) {
  std::vector<Allocation*> waiting;
  for (Allocation& allocation : allocations) {
    if (allocation.bytes > 0) waiting.push_back(&allocation);
  }
  std::ranges::stable_sort(waiting, std::greater(), &Allocation::bytes);
  return waiting;
}

/// Puts each in the lowest gap that is free throughout. Returns the bytes needed.
std::int64_t place_in_gaps(std::vector<Allocation>& allocations) {
  std::int64_t total = 0;
  std::vector<const Allocation*> by_offset;
  for (Allocation* allocation : largest_first(allocations)) {
    for (const Allocation* other : by_offset) {
      if (!allocation->interferes(*other)) continue;
      if (allocation->offset + allocation->bytes <= other->offset) break;
      allocation->offset = std::max(allocation->offset, other->offset + other->bytes);
    }
    by_offset.insert(
        std::ranges::upper_bound(by_offset, allocation->offset, {}, &Allocation::offset),
        allocation);
    total = std::max(total, allocation->offset + allocation->bytes);
    require<OutOfMemoryError>(total <= max_arena_bytes,
                              "compile: the function's temporaries need more than {} bytes",
                              max_arena_bytes);
  }
  return total;
}

/// Puts each in the smallest buffer that it has to itself throughout. Returns their sizes.
std::vector<std::int64_t> place_in_whole_buffers(std::vector<Allocation>& allocations) {
  std::vector<std::int64_t> sizes;
  std::vector<std::vector<const Allocation*>> slots;
  for (Allocation* allocation : largest_first(allocations)) {
    const auto interferes = [&](const Allocation* other) { return allocation->interferes(*other); };
    std::size_t slot = slots.size();
    while (slot > 0 && std::ranges::any_of(slots[slot - 1], interferes)) --slot;
    if (slot == 0) {
      sizes.push_back(allocation->bytes);
      slots.emplace_back();
      slot = slots.size();
    }
    allocation->slot = slot - 1;
    slots[allocation->slot].push_back(allocation);
  }
  return sizes;
}

}  // namespace

std::vector<BufferId> plan_memory(Graph& graph) {
  for (Node& node : graph.nodes) {
    const std::int64_t bytes = node.kernel->workspace_bytes;
    if (bytes == 0) continue;
    node.workspace.buffer = graph.add({.kind = Buffer::Kind::temporary, .bytes = bytes});
  }

  std::vector<Allocation> allocations(graph.buffers.size());
  for_each_temporary(graph, [&](const Ref& ref, std::size_t node) {
    Allocation& allocation = allocations[ref.buffer];
    allocation.bytes = round_up(graph.buffers[ref.buffer].bytes, runtime::block_alignment);
    allocation.first = std::min(allocation.first, node);
    allocation.last = node;
  });

  const bool is_whole =
      graph.context != nullptr && graph.context->backend().memory_rules().whole_allocations;
  std::vector<std::int64_t> sizes =
      is_whole ? place_in_whole_buffers(allocations) : std::vector{place_in_gaps(allocations)};
  // An empty temporary takes no room, but is in some buffer all the same.
  if (sizes.empty()) sizes.push_back(0);
  std::vector<BufferId> arena;
  arena.reserve(sizes.size());
  for (const std::int64_t bytes : sizes) {
    arena.push_back(
        graph.add({.kind = Buffer::Kind::arena, .context = graph.context, .bytes = bytes}));
  }
  for_each_temporary(graph, [&](Ref& ref, std::size_t) {
    ref.offset += allocations[ref.buffer].offset;
    ref.buffer = arena[allocations[ref.buffer].slot];
  });
  return arena;
}

}  // namespace tenslet::graph
