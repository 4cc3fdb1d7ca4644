// Memory planning: buffers whose lives do not overlap share the arena's bytes.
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

struct Tenant {
  std::int64_t bytes = 0;
  /// The first and last nodes that use it.
  std::size_t first = std::numeric_limits<std::size_t>::max();
  std::size_t last = 0;
  /// Where it lives: in which of the arena's buffers, and how far in.
  std::size_t home = 0;
  std::int64_t offset = 0;

  bool meets(const Tenant& other) const { return first <= other.last && other.first <= last; }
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

std::vector<Tenant*> largest_first(std::vector<Tenant>& tenants) {
  std::vector<Tenant*> waiting;
  for (Tenant& tenant : tenants) {
    if (tenant.bytes > 0) waiting.push_back(&tenant);
  }
  std::ranges::stable_sort(waiting, std::greater(), &Tenant::bytes);
  return waiting;
}

/// Puts each in the lowest gap that is free for its whole life. Returns the bytes needed.
std::int64_t place_in_gaps(std::vector<Tenant>& tenants) {
  std::int64_t total = 0;
  std::vector<const Tenant*> by_offset;
  for (Tenant* tenant : largest_first(tenants)) {
    for (const Tenant* other : by_offset) {
      if (!tenant->meets(*other)) continue;
      if (tenant->offset + tenant->bytes <= other->offset) break;
      tenant->offset = std::max(tenant->offset, other->offset + other->bytes);
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, tenant->offset, {}, &Tenant::offset),
                     tenant);
    total = std::max(total, tenant->offset + tenant->bytes);
    require<OutOfMemoryError>(total <= max_arena_bytes,
                              "compile: the function's temporaries need more than {} bytes",
                              max_arena_bytes);
  }
  return total;
}

/// Puts each in the smallest buffer that it has to itself for its whole life. Returns their sizes.
std::vector<std::int64_t> place_in_whole_buffers(std::vector<Tenant>& tenants) {
  std::vector<std::int64_t> sizes;
  std::vector<std::vector<const Tenant*>> homes;
  for (Tenant* tenant : largest_first(tenants)) {
    const auto meets = [&](const Tenant* other) { return tenant->meets(*other); };
    std::size_t home = homes.size();
    while (home > 0 && std::ranges::any_of(homes[home - 1], meets)) --home;
    if (home == 0) {
      sizes.push_back(tenant->bytes);
      homes.emplace_back();
      home = homes.size();
    }
    tenant->home = home - 1;
    homes[tenant->home].push_back(tenant);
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

  std::vector<Tenant> tenants(graph.buffers.size());
  for_each_temporary(graph, [&](const Ref& ref, std::size_t node) {
    Tenant& tenant = tenants[ref.buffer];
    tenant.bytes = round_up(graph.buffers[ref.buffer].bytes, runtime::block_alignment);
    tenant.first = std::min(tenant.first, node);
    tenant.last = node;
  });

  const bool is_whole =
      graph.context != nullptr && graph.context->backend().memory_rules().whole_allocations;
  std::vector<std::int64_t> sizes =
      is_whole ? place_in_whole_buffers(tenants) : std::vector{place_in_gaps(tenants)};
  // An empty temporary takes no room, but is in some buffer all the same.
  if (sizes.empty()) sizes.push_back(0);
  std::vector<BufferId> arena;
  arena.reserve(sizes.size());
  for (const std::int64_t bytes : sizes) {
    arena.push_back(
        graph.add({.kind = Buffer::Kind::arena, .context = graph.context, .bytes = bytes}));
  }
  for_each_temporary(graph, [&](Ref& ref, std::size_t) {
    ref.offset += tenants[ref.buffer].offset;
    ref.buffer = arena[tenants[ref.buffer].home];
  });
  return arena;
}

}  // namespace tenslet::graph
