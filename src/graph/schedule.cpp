#include "graph/schedule.hpp"

#include <algorithm>

#include "ir/indexer.hpp"
#include "runtime/faults.hpp"

namespace tenslet::graph {
namespace {

/// Whether `ref` is of a temporary, and is the node's only operand in it.
bool is_sole_view(const Graph& graph, const Node& node, const Ref& ref) {
  const auto views = std::ranges::count(node.inputs, ref.buffer, &Ref::buffer) +
                     std::ranges::count(node.outputs, ref.buffer, &Ref::buffer);
  return graph.buffers[ref.buffer].kind == Buffer::Kind::temporary && views == 1;
}

}  // namespace

Schedule schedule_of(const Graph& graph) {
  Schedule schedule;
  schedule.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) schedule.push_back(&node);
  return schedule;
}

void apply_schedule(Graph& graph, const Schedule& schedule) {
  std::vector<Node> nodes;
  nodes.reserve(schedule.size());
  for (const Node* node : schedule) nodes.push_back(*node);
  graph.nodes = std::move(nodes);
}

bool reads_fault_flag(const Graph& graph, const Node& node) {
  if (!node.is<ir::Copy>()) return false;
  const auto& storage = graph.buffers[node.inputs.front().buffer].storage;
  return storage && storage->address() == runtime::fault_flag_address;
}

bool RefSet::overlaps(const Ref& ref) const {
  const auto [first, last] = neighbours(ref);
  return std::any_of(first, last, [&](const auto& entry) {
    return graph_.overlap(*entry.second, ref) != Overlap::none;
  });
}

void AccessSet::add(const Node& node) {
  reads_fault_flag_ |= reads_fault_flag(graph_, node);
  checks_indices_ |= ir::checks_indices(node.primitive);
  for (const Ref& input : node.inputs) reads_.add(input);
  for (const Ref& output : node.outputs) writes_.add(output);
}

bool AccessSet::conflicts_with(const Node& node) const {
  if (reads_fault_flag_ && ir::checks_indices(node.primitive)) return true;
  if (checks_indices_ && reads_fault_flag(graph_, node)) return true;
  const auto is_written = [&](const Ref& ref) { return writes_.overlaps(ref); };
  const auto is_used = [&](const Ref& ref) { return is_written(ref) || reads_.overlaps(ref); };
  return std::ranges::any_of(node.inputs, is_written) || std::ranges::any_of(node.outputs, is_used);
}

bool join_siblings(const Graph& graph, Schedule& schedule, std::size_t first, std::size_t second,
                   const Node& joined) {
  AccessSet moving(graph, *schedule[first]);
  const AccessSet staying(graph, *schedule[second]);
  if (moving.conflicts_with(*schedule[second])) return false;

  Schedule before;
  Schedule after{&joined};
  for (std::size_t at = first + 1; at < second; ++at) {
    const Node& node = *schedule[at];
    if (!moving.conflicts_with(node)) {
      before.push_back(&node);
      continue;
    }
    if (staying.conflicts_with(node)) return false;
    moving.add(node);
    after.push_back(&node);
  }
  const auto start = schedule.begin() + static_cast<std::ptrdiff_t>(first);
  schedule.erase(std::ranges::copy(after, std::ranges::copy(before, start).out).out);
  return true;
}

std::vector<LiveRange> live_ranges_of(const Graph& graph, const Schedule& schedule) {
  std::vector<LiveRange> live_ranges(graph.buffers.size());
  for (std::size_t at = 0; at < schedule.size(); ++at) {
    const auto use = [&](const Ref& ref) {
      live_ranges[ref.buffer] = {std::min(live_ranges[ref.buffer].first, at), at};
    };
    std::ranges::for_each(schedule[at]->inputs, use);
    std::ranges::for_each(schedule[at]->outputs, use);
  }
  return live_ranges;
}

const Ref* reusable_input_for(const Graph& graph, std::span<const LiveRange> live_ranges,
                              const Node& node, std::size_t at, const Ref& output) {
  if (!node.is<ir::Map>() && !node.is<ir::CrossEntropy>()) return nullptr;
  if (live_ranges[output.buffer].first != at || !is_sole_view(graph, node, output)) return nullptr;
  for (std::size_t number = 0; number < node.inputs.size(); ++number) {
    const Ref& input = node.inputs[number];
    if (live_ranges[input.buffer].last == at && ir::may_overwrite(node.primitive, number) &&
        input.offset == output.offset && input.layout == output.layout &&
        is_sole_view(graph, node, input) &&
        graph.buffers[input.buffer].bytes == graph.buffers[output.buffer].bytes) {
      return &input;
    }
  }
  return nullptr;
}

}  // namespace tenslet::graph
