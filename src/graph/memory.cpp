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
  std::int64_t offset = 0;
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

/// Largest first, each in the lowest gap that is free for its whole life. Returns the bytes needed.
std::int64_t place(std::vector<Tenant>& tenants) {
  std::vector<Tenant*> waiting;
  for (Tenant& tenant : tenants) {
    if (tenant.bytes > 0) waiting.push_back(&tenant);
  }
  std::ranges::stable_sort(waiting, std::greater(), &Tenant::bytes);

  std::int64_t total = 0;
  std::vector<const Tenant*> by_offset;
  for (Tenant* tenant : waiting) {
    for (const Tenant* other : by_offset) {
      if (other->last < tenant->first || tenant->last < other->first) continue;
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

}  // namespace

BufferId plan_memory(Graph& graph) {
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

  const BufferId arena =
      graph.add({.kind = Buffer::Kind::arena, .context = graph.context, .bytes = place(tenants)});
  for_each_temporary(graph, [&](Ref& ref, std::size_t) {
    ref.offset += tenants[ref.buffer].offset;
    ref.buffer = arena;
  });
  return arena;
}

}  // namespace tenslet::graph
