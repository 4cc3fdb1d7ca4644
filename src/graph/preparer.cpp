#include "graph/preparer.hpp"

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

#include "graph/passes.hpp"
#include "graph/plan.hpp"
#include "runtime/variants.hpp"

namespace tenslet::graph {
namespace {

/// More than there are cores, since some wait for a kernel that another is building.
std::ptrdiff_t most_threads() {
  return 2 * static_cast<std::ptrdiff_t>(std::max(1U, std::thread::hardware_concurrency()));
}

void prepare_variants(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    const auto* kernel = dynamic_cast<const runtime::HasVariants*>(node.kernel.get());
    if (kernel == nullptr) continue;
    runtime::Launch launch{.scalars = node.scalars, .workspace = {.allocation = 1}};
    for (const std::vector<Ref>* refs : {&node.inputs, &node.outputs}) {
      for (const Ref& ref : *refs) {
        launch.operands.push_back({2 + graph.region(ref), graph.position(ref)});
      }
    }
    kernel->prepare_variant(launch);
  }
}

}  // namespace

Preparer::Preparer() : free_threads_(most_threads()) {}

void Preparer::add_eager(Graph graph) {
  if (graph.nodes.empty()) return;
  runtime::Context& context = *graph.context;
  start(context, [own = std::move(graph)]() mutable {
    prepare_kernels(own);
    prepare_variants(own);
  });
}

void Preparer::add_compiled(Graph graph, std::vector<runtime::View> arguments) {
  if (graph.nodes.empty()) return;
  runtime::Context& context = *graph.context;
  start(context, [own = std::move(graph), views = std::move(arguments)]() mutable {
    std::vector<const runtime::View*> pointers;
    pointers.reserve(views.size());
    for (const runtime::View& view : views) pointers.push_back(&view);
    prepare_variants(Plan(std::move(own), pointers).graph());
  });
}

void Preparer::finish() { collect(true); }

void Preparer::start(runtime::Context& context, std::function<void()> work) {
  free_threads_.acquire();
  const auto release = [](std::counting_semaphore<>* semaphore) { semaphore->release(); };
  std::unique_ptr<std::counting_semaphore<>, decltype(release)> turn(&free_threads_, release);
  collect(false);
  auto job = [&context, turn = std::move(turn), work = std::move(work)]() mutable {
    const auto ending = std::move(turn);
    // The graph dies here, and not with the result. A new thread's count starts at zero.
    std::exchange(work, nullptr)();
    return context.counters().compiles;
  };
  jobs_.push_back({&context, std::async(std::launch::async, std::move(job))});
}

void Preparer::collect(bool waits) {
  for (auto at = jobs_.begin(); at != jobs_.end();) {
    if (!waits && at->compiles.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      ++at;
      continue;
    }
    Job job = std::move(*at);
    at = jobs_.erase(at);
    job.context->counters().compiles += job.compiles.get();
  }
}

}  // namespace tenslet::graph
