// Rematerialization. A value that is live but unused while memory is at its peak need not be kept,
// if it is cheap to compute from what is kept anyway. Its later readers get a new buffer, which a
// remat node fills just in time.
//
// Where a node near them consumes the remat's input too, the remat is fused into that consumer, and
// the readers wait for it. The value then costs one write, and no read or launch.
#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

#include "graph/passes.hpp"
#include "graph/rematerialize.hpp"
#include "graph/schedule.hpp"

namespace tenslet::graph {
namespace {

/// How many nodes a consumer may be from the value's first reader: a layer's backward pass.
constexpr std::size_t max_fusion_distance = 16;

bool uses(std::span<const Ref> refs, BufferId buffer) {
  return std::ranges::count(refs, buffer, &Ref::buffer) > 0;
}

/// A schedule, and the memory that its temporaries take.
struct MemoryProfile {
  MemoryProfile(const Graph& graph, Schedule order, double added_cost);

  Schedule schedule;
  /// What all its remats cost.
  double spent;
  std::vector<LiveRange> live_ranges;
  /// The bytes that are live at each node, and the first node with the most.
  std::vector<double> live_bytes;
  std::size_t peak_node = 0;

  double peak() const { return live_bytes[peak_node]; }
};

MemoryProfile::MemoryProfile(const Graph& graph, Schedule order, double added_cost)
    : schedule(std::move(order)),
      spent(added_cost),
      live_ranges(live_ranges_of(graph, schedule)),
      live_bytes(schedule.size() + 1) {
  for (BufferId id = 0; id < live_ranges.size(); ++id) {
    const LiveRange& range = live_ranges[id];
    if (graph.buffers[id].kind != Buffer::Kind::temporary || range.first > range.last) continue;
    live_bytes[range.first] += static_cast<double>(graph.buffers[id].bytes);
    live_bytes[range.last + 1] -= static_cast<double>(graph.buffers[id].bytes);
  }
  std::partial_sum(live_bytes.begin(), live_bytes.end(), live_bytes.begin());
  for (std::size_t at = 0; at < schedule.size(); ++at) {
    const Node& node = *schedule[at];
    const auto in_place = std::ranges::find_if(node.outputs, [&](const Ref& output) {
      return reusable_input_for(graph, live_ranges, node, at, output) != nullptr;
    });
    if (in_place != node.outputs.end()) {
      live_bytes[at] -= static_cast<double>(graph.buffers[in_place->buffer].bytes);
    }
    if (live_bytes[at] > live_bytes[peak_node]) peak_node = at;
  }
}

class Recomputer {
 public:
  Recomputer(Graph& graph, const RecomputeLimits& limits)
      : graph_(graph), limits_(limits), current_(graph, schedule_of(graph), 0), best_(current_) {
    for (const Node& node : graph.nodes) time_ += cost_of(node);
    memory_ = current_.peak();
    for (const Buffer& buffer : graph.buffers) {
      if (buffer.kind != Buffer::Kind::temporary) memory_ += static_cast<double>(buffer.bytes);
    }
  }

  void run() {
    while (lower_the_peak()) {
    }
    if (best_.spent == 0) return;
    apply_schedule(graph_, best_.schedule);
    // A value that only its later readers wanted is no longer needed early.
    drop_dead_nodes(graph_);
  }

 private:
  /// One way to do without a value at the peak.
  struct Candidate {
    MemoryProfile profile;
    /// The bytes that it saves there, for each that it costs.
    double saving_per_cost;
  };

  /// Takes the values that are idle at the peak, those of the best ratio first. Each is judged
  /// again in its turn, since those before it change the schedule and may move the peak.
  bool lower_the_peak() {
    std::vector<std::pair<double, BufferId>> ranked;
    for (BufferId value = 0, count = current_.live_ranges.size(); value < count; ++value) {
      const std::size_t made = made_.size();
      if (const std::optional<Candidate> candidate = best_candidate(value)) {
        ranked.emplace_back(-candidate->saving_per_cost, value);
      }
      made_.resize(made);
    }
    std::ranges::sort(ranked);

    const double spent = current_.spent;
    for (const auto& [rank, value] : ranked) {
      std::optional<Candidate> candidate = best_candidate(value);
      if (!candidate) continue;
      current_ = std::move(candidate->profile);
      spare_.reset();
      // Where several nodes are near the peak, it may take several steps to lower it, or none may.
      if (pays(best_.peak() - current_.peak(), current_.spent - best_.spent)) best_ = current_;
    }
    return current_.spent > spent;
  }

  bool pays(double bytes, double cost) const {
    return bytes > 0 && bytes / memory_ >= limits_.least_return * cost / time_;
  }

  /// Whether it is a large temporary that one node writes before the peak, and others read after.
  bool is_idle(BufferId value) const {
    const Buffer& buffer = graph_.buffers[value];
    if (buffer.kind != Buffer::Kind::temporary || buffer.bytes < limits_.least_bytes) return false;
    const LiveRange& range = current_.live_ranges[value];
    if (range.first >= current_.peak_node || range.last <= current_.peak_node) return false;
    const auto writes_by = [&](std::size_t at) {
      return std::ranges::count(current_.schedule[at]->outputs, value, &Ref::buffer);
    };
    if (writes_by(range.first) != 1) return false;
    for (std::size_t at = range.first + 1; at <= range.last; ++at) {
      if (writes_by(at) > 0) return false;
    }
    return !uses(current_.schedule[current_.peak_node]->inputs, value);
  }

  std::optional<Candidate> best_candidate(BufferId value) {
    if (!is_idle(value)) return std::nullopt;
    const std::size_t writer = current_.live_ranges[value].first;
    std::optional<Candidate> best;
    for (Node& remat : rematerializations_of(graph_, *current_.schedule[writer], value)) {
      remat.outputs.front().buffer = spare_for(value);
      try_remat(value, made_.emplace_back(std::move(remat)), best);
    }
    return best;
  }

  /// Tries the remat just before the first reader after the peak, and then in each consumer.
  void try_remat(BufferId value, const Node& remat, std::optional<Candidate>& best) {
    Schedule schedule = current_.schedule;
    const LiveRange& range = current_.live_ranges[value];
    std::size_t reader = range.last;
    for (std::size_t at = range.last; at > current_.peak_node; --at) {
      if (!uses(schedule[at]->inputs, value)) continue;
      reader = at;
      Node& renamed = made_.emplace_back(*schedule[at]);
      for (Ref& input : renamed.inputs) {
        if (input.buffer == value) input.buffer = remat.outputs.front().buffer;
      }
      schedule[at] = &renamed;
    }

    const std::size_t clobber = first_clobber(remat, range.first);
    if (clobber < reader) return;
    schedule.insert(schedule.begin() + static_cast<std::ptrdiff_t>(reader), &remat);
    consider(schedule, cost_of(remat), best);

    // The remat is now at `reader`, so the clobbering node is one further on.
    const std::size_t end = std::min(clobber + 1, reader + max_fusion_distance);
    const std::size_t begin =
        std::max(current_.peak_node + 1, reader - std::min(reader, max_fusion_distance));
    for (std::size_t at = begin; at < end; ++at) {
      if (at == reader) continue;
      const Node& consumer = *schedule[at];
      if (uses(consumer.inputs, remat.outputs.front().buffer)) continue;
      std::optional<Node> joined = fuse_into_consumer(graph_, consumer, remat);
      if (!joined) continue;
      const Node& kept = made_.emplace_back(std::move(*joined));
      Schedule fused = schedule;
      if (at < reader) {
        fused[at] = &kept;
        fused.erase(fused.begin() + static_cast<std::ptrdiff_t>(reader));
      } else if (!join_siblings(graph_, fused, reader, at, kept)) {
        continue;
      }
      consider(std::move(fused), added_cost(consumer, kept), best);
    }
  }

  /// Among the nodes after `writer`. It is their end if there is none.
  std::size_t first_clobber(const Node& remat, std::size_t writer) const {
    const AccessSet accesses(graph_, remat);
    std::size_t at = writer + 1;
    while (at < current_.schedule.size() && !accesses.conflicts_with(*current_.schedule[at])) ++at;
    return at;
  }

  /// The new profile shows what it costs to keep the remat's inputs live, and to delay nodes.
  void consider(Schedule schedule, double cost, std::optional<Candidate>& best) const {
    // No remat is free, so the budget bounds their number.
    cost = std::max(cost, 1.0);
    if (current_.spent + cost > limits_.time_share * time_) return;
    MemoryProfile profile(graph_, std::move(schedule), current_.spent + cost);
    const double saved = current_.peak() - profile.live_bytes[current_.peak_node];
    if (profile.peak() > current_.peak() || !pays(saved, cost)) return;
    if (!best || saved / cost > best->saving_per_cost)
      best = Candidate{std::move(profile), saved / cost};
  }

  /// A buffer like the value's that no node of the current profile uses. Trials share one.
  BufferId spare_for(BufferId value) {
    if (!spare_) spare_ = graph_.add(graph_.buffers[value]);
    graph_.buffers[*spare_].bytes = graph_.buffers[value].bytes;
    return *spare_;
  }

  Graph& graph_;
  RecomputeLimits limits_;
  /// The nodes of schedules that are not the graph's own.
  std::deque<Node> made_;
  std::optional<BufferId> spare_;
  MemoryProfile current_;
  /// The last profile whose peak was lower by enough to pay for it.
  MemoryProfile best_;
  /// Of the graph as it came, with all that it reads and returns.
  double time_ = 0;
  double memory_ = 0;
};

}  // namespace

RecomputeLimits& recompute_limits() {
  thread_local RecomputeLimits limits;
  return limits;
}

void recompute(Graph& graph) {
  if (!graph.nodes.empty()) Recomputer(graph, recompute_limits()).run();
}

}  // namespace tenslet::graph
