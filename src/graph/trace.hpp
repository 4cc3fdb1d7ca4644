#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/graph.hpp"
#include "runtime/view.hpp"

namespace tenslet::graph {

/// Throws, naming `operation`, if the view has no memory because a trace made it.
void require_real(std::string_view operation, const runtime::View& view);

/// While one lives, the thread's operations are added to its graph, and nothing runs.
class Trace {
 public:
  explicit Trace(std::span<const runtime::View* const> arguments);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// This thread's trace, or null. While no thread traces, asking costs one load.
  static Trace* current() {
    return live_traces_.load(std::memory_order_relaxed) == 0 ? nullptr : thread_trace();
  }

  /// Suspends or resumes tracing on this thread, and returns the trace that was current.
  static Trace* exchange_current(Trace* trace);

  /// What the function is given in place of its arguments.
  const std::vector<runtime::View>& placeholders() const { return placeholders_; }

  /// Makes the view a further argument, after the others, and returns its placeholder.
  runtime::View add_argument(const runtime::View& argument);

  std::shared_ptr<runtime::Storage> temporary(runtime::Context& context, std::int64_t bytes);

  /// A temporary that starts each call with the elements of `value`, which nothing else may hold.
  runtime::View constant(const runtime::View& value);

  /// Notes that the function looked at a tensor, so that the plan goes stale if it is replaced.
  void observe(const runtime::View& view);

  /// Whether the function itself made the view's storage.
  bool owns(std::string_view operation, const runtime::View& view);

  /// Sees through placeholders, to the memory of the arguments.
  Overlap overlap(std::string_view operation, const runtime::View& a, const runtime::View& b);

  /// The memory that a view lies in, as `overlap` sees it: a region, and the bytes from its start.
  std::pair<BufferId, std::int64_t> locate(std::string_view operation, const runtime::View& view);

  /// The counterpart of `Storage::version`, which also sees through placeholders.
  std::uint64_t writes(const runtime::View& view);

  /// The counterpart of `runtime::execute`.
  void record(std::string_view operation, const ir::Primitive& primitive,
              std::span<const runtime::View* const> operands, std::size_t inputs,
              std::span<const ir::Word> scalars);

  /// Gives the nodes that follow this `Node::recomputation`, and returns the one before.
  std::uint64_t exchange_recomputation(std::uint64_t number) {
    return std::exchange(recomputation_, number);
  }

  /// What has been recorded so far.
  const Graph& graph() const { return graph_; }

  Graph finish(std::span<const runtime::View> results);

 private:
  struct Constant {
    BufferId buffer;
    runtime::View value;
  };

  static Trace* thread_trace();

  Ref ref_to(std::string_view operation, const runtime::View& view);
  BufferId capture(const std::shared_ptr<runtime::Storage>& storage);
  BufferId region_of(const runtime::Storage& storage, BufferId first_user);
  void settle_constants();
  void put_arguments_first();

  static inline std::atomic<int> live_traces_ = 0;

  Trace* outer_ = nullptr;
  Graph graph_;
  std::uint64_t recomputation_ = 0;
  std::vector<runtime::View> placeholders_;
  std::vector<Constant> constants_;
  /// Keeps the storages alive, so that no later one takes the address of an earlier.
  std::unordered_map<std::shared_ptr<runtime::Storage>, BufferId> buffers_;
  std::unordered_map<const void*, BufferId> regions_;
  /// By region, and then by buffer.
  std::unordered_map<BufferId, std::unordered_map<BufferId, std::uint64_t>> writes_;
};

}  // namespace tenslet::graph
