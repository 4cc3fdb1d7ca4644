#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <list>
#include <semaphore>
#include <vector>

#include "graph/graph.hpp"
#include "runtime/view.hpp"

namespace tenslet::graph {

/// Builds the kernels of many graphs side by side, while one thread goes on tracing more.
class Preparer {
 public:
  Preparer();

  /// For its nodes as they are, each an eager operation.
  void add_eager(Graph graph);
  /// For the plan that it would become.
  void add_compiled(Graph graph, std::vector<runtime::View> arguments);

  /// Waits, credits this thread with the compiles, and throws what any of the work threw.
  void finish();

 private:
  struct Job {
    runtime::Context* context;
    std::future<std::int64_t> compiles;
  };

  void start(runtime::Context& context, std::function<void()> work);
  void collect(bool waits);

  std::counting_semaphore<> free_threads_;
  /// Destroyed first, which waits for them.
  std::list<Job> jobs_;
};

}  // namespace tenslet::graph
