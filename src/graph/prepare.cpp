#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <unordered_set>
#include <utility>

#include "graph/passes.hpp"

namespace tenslet::graph {
namespace {

/// Calls `use` with the node's problem, which is only valid meanwhile.
template <class Use>
auto with_problem(const Node& node, const Use& use) {
  std::vector<const ir::Operand*> layouts;
  layouts.reserve(node.inputs.size() + node.outputs.size());
  for (const Ref& input : node.inputs) layouts.push_back(&input.layout);
  for (const Ref& output : node.outputs) layouts.push_back(&output.layout);
  return use(runtime::ProblemRef{node.primitive, layouts, node.inputs.size()});
}

void prepare(runtime::Context& context, Node& node) {
  node.kernel =
      with_problem(node, [&](const auto& problem) { return context.kernel_for(problem); });
}

void prepare_in_parallel(runtime::Context& context, const std::vector<Node*>& nodes) {
  std::atomic<std::size_t> next = 0;
  std::atomic<std::int64_t> compiles = 0;
  const auto work = [&] {
    for (std::size_t at = next++; at < nodes.size(); at = next++) {
      // The count is moved from whichever thread this is to the caller's.
      const std::int64_t before = context.counters().compiles;
      prepare(context, *nodes[at]);
      compiles += std::exchange(context.counters().compiles, before) - before;
    }
  };
  const std::size_t threads =
      std::min<std::size_t>(nodes.size(), std::thread::hardware_concurrency());
  std::vector<std::future<void>> workers;
  // Without a policy, a worker for which no thread can be had runs when it is waited for.
  while (workers.size() + 1 < threads) workers.push_back(std::async(work));
  work();
  for (std::future<void>& worker : workers) worker.get();
  context.counters().compiles += compiles;
}

}  // namespace

void prepare_kernels(Graph& graph) {
  if (graph.nodes.empty()) return;
  runtime::Context& context = *graph.context;

  // A model repeats its layers, so only the first node with each problem is handed out.
  std::vector<Node*> unprepared;
  std::unordered_set<std::size_t> seen;
  for (Node& node : graph.nodes) {
    with_problem(node, [&](const runtime::ProblemRef& problem) {
      node.kernel = context.kernels().find(problem);
      if (!node.kernel && seen.insert(problem.hash()).second) unprepared.push_back(&node);
    });
  }
  // The CPU compiles nothing, so starting a thread would take longer than preparing its kernels.
  if (context.device().kind() != DeviceKind::cpu) prepare_in_parallel(context, unprepared);
  for (Node& node : graph.nodes) {
    if (!node.kernel) prepare(context, node);
  }
}

}  // namespace tenslet::graph
