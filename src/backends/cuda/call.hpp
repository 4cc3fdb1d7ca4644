// A launch of one function, and its two spellings for the driver: on a stream, and in a graph.
#pragma once

#include <array>
#include <vector>

#include "backends/cuda/driver/context.hpp"

namespace tenslet::cuda {

/// All of a launch but its parameters, which are one struct.
struct Call {
  CUfunction function;
  std::array<unsigned, 3> grid;
  unsigned threads;
  unsigned shared_bytes;
  /// Such a kernel overlaps no other.
  bool is_cooperative = false;
};

/// With `overlap`, the kernel may start while the one before it ends.
CUresult launch_call(const Current& driver, CUstream stream, bool overlap, const Call& call,
                     const void* parameters) noexcept;

/// Builds a graph whose kernels run one after another, and changes them in its executable.
class Chain {
 public:
  /// With `overlap`, each kernel may start while the one before it ends, if the driver allows.
  Chain(const std::shared_ptr<const Context>& context, bool overlap);

  const Context& context() const { return graph_.context(); }

  /// An error names `subject`.
  CUgraphNode append(const Current& driver, const Call& call, const void* parameters,
                     const char* subject);
  /// Appends a copy of another graph, after any that has forked. If it `forks` too, it runs beside
  /// the kernels that follow, as on a second stream, until `join` or the next graph that does not.
  CUgraphNode append(const Current& driver, CUgraph child, bool forks);
  void join(const Current& driver);
  /// Call once, after the last `append`.
  void instantiate(const Current& driver);

  /// Launches that are already queued keep the old call.
  void patch(const Current& driver, CUgraphNode node, const Call& call, const void* parameters);
  void patch(const Current& driver, CUgraphNode node, CUgraph child);
  /// If the driver refuses it, the device is lost.
  void launch(const Current& driver, CUstream stream);

 private:
  /// The last node of each branch.
  std::vector<CUgraphNode> ends() const;
  void continue_from(CUgraphNode joined);

  /// The driver names an executable's nodes by the graph that it came from, so both are kept.
  OwnedGraph graph_;
  OwnedExecutable executable_;
  bool overlap_;
  CUgraphNode forked_ = nullptr;
  CUgraphNode last_ = nullptr;
  bool is_last_cooperative_ = false;
};

}  // namespace tenslet::cuda
