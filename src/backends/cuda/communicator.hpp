// Collectives between the ranks' cards, through NCCL.
//
// NCCL's kernels wait for the other ranks without a limit, so a watchdog follows each piece of work
// that holds one. When the oldest has not ended within the timeout, it marks the device as lost,
// and only then aborts NCCL, which lets the stream run on. So nothing that follows can be read.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "backends/cuda/driver/context.hpp"
#include "backends/cuda/driver/nccl.hpp"
#include "runtime/world.hpp"

namespace tenslet::cuda {

/// Any thread may use it. Where NCCL refuses a call, the device is lost.
class Communicator {
 public:
  /// Collective: loads NCCL and connects the cards. The watchdog keeps the result alive until the
  /// device is lost. Throws DeviceError.
  static std::shared_ptr<Communicator> connect(const std::shared_ptr<const Context>& context,
                                               runtime::World& world);

  Communicator(const std::shared_ptr<const Context>& context, const runtime::World& world);

  /// Queues a call other than a join.
  void launch(const runtime::CollectiveCall& call, CUdeviceptr buffer, CUstream stream);
  /// Makes a graph of that call alone.
  void capture(const runtime::CollectiveCall& call, CUdeviceptr buffer, OwnedGraph& graph);

  /// Calls `queue_work`, and has the watchdog follow both that and what it puts on the stream.
  void watch(CUstream stream, const std::function<void()>& queue_work);

 private:
  using Clock = std::chrono::steady_clock;

  struct Work {
    explicit Work(const std::shared_ptr<const Context>& context) : end(context) {}

    OwnedEvent end;
    std::atomic<bool> is_queued = false;
  };

  std::string explain(Nccl::Result result) const;
  void check(Nccl::Result result) const;
  Nccl::Result call_nccl(const runtime::CollectiveCall& call, CUdeviceptr buffer, CUstream stream);

  /// The watchdog has two threads, since a stuck kernel can block any call of the driver. This one
  /// drops the work that has ended.
  void follow_progress();
  /// This one watches the clock and NCCL's errors.
  void enforce_timeout();
  std::shared_ptr<Work> oldest_work();

  std::shared_ptr<const Context> context_;
  const runtime::World& world_;
  Nccl nccl_;
  Nccl::Ranks ranks_ = nullptr;

  /// NCCL takes one call at a time. It also guards the stream that captures.
  std::mutex nccl_mutex_;
  OwnedStream capturing_;

  std::mutex work_mutex_;
  std::deque<std::shared_ptr<Work>> unfinished_;
  /// When the oldest work became the oldest.
  std::atomic<Clock::time_point> waiting_since_;
  std::atomic<bool> has_stopped_ = false;
};

/// What a kernel has in place of stages, if its primitive is a Collective.
struct CollectiveStep {
  bool is_join() const { return call.collective.kind == ir::Collective::Kind::join; }

  std::shared_ptr<Communicator> communicator;
  runtime::CollectiveCall call;
};

}  // namespace tenslet::cuda
