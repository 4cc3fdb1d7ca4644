// A value that lies idle while memory is at its peak need not be kept, if it is cheap to compute
// from what is kept anyway. Its later readers get a new buffer, which a recipe fills just in time.
//
// Where a node near them reads the recipe's input too, the value becomes one more output of that
// host, and the readers wait for it. It then costs one write, and no read or launch.
#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

#include "graph/passes.hpp"
#include "graph/recipe.hpp"
#include "graph/schedule.hpp"

namespace tenslet::graph {
namespace {

/// How many nodes a host may be from the value's first reader: about a layer's backward pass.
constexpr std::size_t host_reach = 16;

bool uses(std::span<const Ref> refs, BufferId buffer) {
  return std::ranges::count(refs, buffer, &Ref::buffer) > 0;
}

/// A schedule, and the memory that its temporaries take.
struct Layout {
  Layout(const Graph& graph, Schedule order, double added_cost);

  Schedule schedule;
  /// What all its recipes cost.
  double spent;
  std::vector<Life> lives;
  /// The bytes that are alive at each node, and the first node with the most.
  std::vector<double> loads;
  std::size_t summit = 0;

  double peak() const { return loads[summit]; }
};

Layout::Layout(const Graph& graph, Schedule order, double added_cost)
    : schedule(std::move(order)),
      spent(added_cost),
      lives(lives_of(graph, schedule)),
      loads(schedule.size() + 1) {
  for (BufferId id = 0; id < lives.size(); ++id) {
    const Life& life = lives[id];
    if (graph.buffers[id].kind != Buffer::Kind::temporary || life.first > life.last) continue;
    loads[life.first] += static_cast<double>(graph.buffers[id].bytes);
    loads[life.last + 1] -= static_cast<double>(graph.buffers[id].bytes);
  }
  std::partial_sum(loads.begin(), loads.end(), loads.begin());
  for (std::size_t at = 0; at < schedule.size(); ++at) {
    const Node& node = *schedule[at];
    const auto in_place = std::ranges::find_if(node.outputs, [&](const Ref& output) {
      return dying_input_for(graph, lives, node, at, output) != nullptr;
    });
    if (in_place != node.outputs.end()) {
      loads[at] -= static_cast<double>(graph.buffers[in_place->buffer].bytes);
    }
    if (loads[at] > loads[summit]) summit = at;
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
    while (lower_the_summit()) {
    }
    if (best_.spent == 0) return;
    adopt(graph_, best_.schedule);
    // A value that only its later readers wanted is no longer needed early.
    drop_dead_nodes(graph_);
  }

 private:
  /// One way to do without a value at the summit.
  struct Option {
    Layout layout;
    /// The bytes that it saves there, for each that it costs.
    double yield;
  };

  /// Takes the values that are idle at the summit, those of the highest yield first. Each is judged
  /// again in its turn, since those before it change the schedule and may move the summit.
  bool lower_the_summit() {
    std::vector<std::pair<double, BufferId>> ranked;
    for (BufferId value = 0, count = current_.lives.size(); value < count; ++value) {
      const std::size_t made = made_.size();
      if (const std::optional<Option> option = best_option(value)) {
        ranked.emplace_back(-option->yield, value);
      }
      made_.resize(made);
    }
    std::ranges::sort(ranked);

    const double spent = current_.spent;
    for (const auto& [rank, value] : ranked) {
      std::optional<Option> option = best_option(value);
      if (!option) continue;
      current_ = std::move(option->layout);
      spare_.reset();
      // Where several nodes are near the peak, it may take several steps to lower it, or none may.
      if (pays(best_.peak() - current_.peak(), current_.spent - best_.spent)) best_ = current_;
    }
    return current_.spent > spent;
  }

  bool pays(double bytes, double cost) const {
    return bytes > 0 && bytes / memory_ >= limits_.least_return * cost / time_;
  }

  /// Whether it is a large temporary that one node writes before the summit, and that others read
  /// after it.
  bool is_idle(BufferId value) const {
    const Buffer& buffer = graph_.buffers[value];
    if (buffer.kind != Buffer::Kind::temporary || buffer.bytes < limits_.least_bytes) return false;
    const Life& life = current_.lives[value];
    if (life.first >= current_.summit || life.last <= current_.summit) return false;
    const auto writes_by = [&](std::size_t at) {
      return std::ranges::count(current_.schedule[at]->outputs, value, &Ref::buffer);
    };
    if (writes_by(life.first) != 1) return false;
    for (std::size_t at = life.first + 1; at <= life.last; ++at) {
      if (writes_by(at) > 0) return false;
    }
    return !uses(current_.schedule[current_.summit]->inputs, value);
  }

  std::optional<Option> best_option(BufferId value) {
    if (!is_idle(value)) return std::nullopt;
    const std::size_t writer = current_.lives[value].first;
    std::optional<Option> best;
    for (Node& recipe : recipes_for(graph_, *current_.schedule[writer], value)) {
      recipe.outputs.front().buffer = spare_for(value);
      try_recipe(value, made_.emplace_back(std::move(recipe)), best);
    }
    return best;
  }

  /// Tries the recipe just before the first reader after the summit, and then in each host.
  void try_recipe(BufferId value, const Node& recipe, std::optional<Option>& best) {
    Schedule schedule = current_.schedule;
    const Life& life = current_.lives[value];
    std::size_t reader = life.last;
    for (std::size_t at = life.last; at > current_.summit; --at) {
      if (!uses(schedule[at]->inputs, value)) continue;
      reader = at;
      Node& renamed = made_.emplace_back(*schedule[at]);
      for (Ref& input : renamed.inputs) {
        if (input.buffer == value) input.buffer = recipe.outputs.front().buffer;
      }
      schedule[at] = &renamed;
    }

    const std::size_t spoiler = first_to_change_an_input(recipe, life.first);
    if (spoiler < reader) return;
    schedule.insert(schedule.begin() + static_cast<std::ptrdiff_t>(reader), &recipe);
    consider(schedule, cost_of(recipe), best);

    // The recipe is now at `reader`, so the spoiler is one further on.
    const std::size_t end = std::min(spoiler + 1, reader + host_reach);
    const std::size_t begin = std::max(current_.summit + 1, reader - std::min(reader, host_reach));
    for (std::size_t at = begin; at < end; ++at) {
      if (at == reader) continue;
      const Node& host = *schedule[at];
      if (uses(host.inputs, recipe.outputs.front().buffer)) continue;
      std::optional<Node> joined = with_recipe(graph_, host, recipe);
      if (!joined) continue;
      const Node& kept = made_.emplace_back(std::move(*joined));
      Schedule hosted = schedule;
      if (at < reader) {
        hosted[at] = &kept;
        hosted.erase(hosted.begin() + static_cast<std::ptrdiff_t>(reader));
      } else if (!join_siblings(graph_, hosted, reader, at, kept)) {
        continue;
      }
      consider(std::move(hosted), added_cost(host, kept), best);
    }
  }

  /// Among the nodes after `writer`. It is their end if there is none.
  std::size_t first_to_change_an_input(const Node& recipe, std::size_t writer) const {
    const Footprint footprint(graph_, recipe);
    std::size_t at = writer + 1;
    while (at < current_.schedule.size() && !footprint.conflicts_with(*current_.schedule[at])) ++at;
    return at;
  }

  /// The new layout's own loads tell what it costs to keep the recipe's inputs, and to delay nodes.
  void consider(Schedule schedule, double cost, std::optional<Option>& best) const {
    // No recipe is free, so the budget bounds their number.
    cost = std::max(cost, 1.0);
    if (current_.spent + cost > limits_.time_share * time_) return;
    Layout layout(graph_, std::move(schedule), current_.spent + cost);
    const double saved = current_.peak() - layout.loads[current_.summit];
    if (layout.peak() > current_.peak() || !pays(saved, cost)) return;
    if (!best || saved / cost > best->yield) best = Option{std::move(layout), saved / cost};
  }

  /// A buffer like the value's that no node of the current layout uses. Trials share one.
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
  Layout current_;
  /// The last layout whose peak was lower by enough to pay for it.
  Layout best_;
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
