#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/cuda/kernel.hpp"
#include "runtime/backend.hpp"

namespace tenslet::cuda {

class Communicator;

/// One CUDA graph: a chain of kernel nodes. It is built node by node rather than captured, which
/// would put a stream in a mode that other threads and libraries can break. Only NCCL's calls are
/// captured, each into a child graph.
class Recording final : public runtime::Recording {
 public:
  /// For a stage of the launch at `position`, perhaps a launch of one stage to follow it. That is
  /// never rebound, and shares no memory with the others.
  using Follower =
      std::function<std::optional<runtime::Launch>(std::size_t position, const Stage& stage)>;

  /// With `overlap`, each node may start while the one before it ends.
  Recording(const std::shared_ptr<const Context>& context,
            std::span<const runtime::Launch> launches, bool overlap, const Follower& follower = {});

  void rebind(std::size_t position, const runtime::Launch& launch) override;
  void replay(runtime::Queue& queue) override;

 private:
  struct Node {
    CUgraphNode handle;
    bool is_backwards;
  };

  /// A launch, with a node for each of its kernel's stages.
  struct RecordedLaunch {
    runtime::Launch launch;
    std::vector<int> ready;
    std::vector<Node> nodes;
    /// Of a Collective other than a join.
    CUgraphNode child = nullptr;
    bool reports_faults = false;
    /// Whether the executable graph has yet to hear of a change.
    bool stale = false;
  };

  /// Adds a Collective's node or, if it has one, gives that the launch's buffer.
  void capture(const Current& driver, RecordedLaunch& recorded);

  std::shared_ptr<const Context> context_;
  Chain chain_;
  /// Null unless a launch is a Collective.
  std::shared_ptr<Communicator> communicator_;
  std::vector<RecordedLaunch> launches_;
};

}  // namespace tenslet::cuda
