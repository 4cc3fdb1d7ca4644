#include "backends/webgpu/backend.hpp"

#include <chrono>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "backends/webgpu/kernel.hpp"
#include "backends/webgpu/readback.hpp"
#include "backends/webgpu/session.hpp"
#include "backends/webgpu/stopwatch.hpp"
#include "ir/indexer.hpp"

namespace tenslet::webgpu {
namespace {

using Clock = std::chrono::steady_clock;

struct Marker final : runtime::Marker {
  std::uint64_t submission = 0;
  /// A timed marker has the device's own stamp or, where there are none, the host's.
  std::optional<Owned<WGPUQuerySet>> stamp;
  Clock::time_point host_time;
};

/// As shaders/indices.wgsl writes it.
struct IndexFault {
  std::uint16_t is_set = 0;
  std::uint16_t indexer = 0;
  std::uint32_t size = 0;
  std::int64_t index = 0;
};

class FaultRecord final : public runtime::FaultRecord {
 public:
  explicit FaultRecord(std::shared_ptr<Session> session) : session_(std::move(session)) {
    const Session::Lock lock(*session_);
    // New buffers hold zeros.
    address = flag = {session_->buffers.allocate(sizeof(IndexFault))};
    words = sizeof(IndexFault) / sizeof(std::uint32_t);
  }
  ~FaultRecord() override { session_->release(address.allocation); }

  void report() const override {
    IndexFault fault;
    session_->download(address, std::as_writable_bytes(std::span(&fault, 1)));
    if (fault.is_set == 0) return;
    ir::refuse_index(static_cast<ir::Indexer>(fault.indexer), fault.index, fault.size);
  }

  void clear() override {
    const IndexFault none;
    session_->upload(address, std::as_bytes(std::span(&none, 1)));
  }

 private:
  std::shared_ptr<Session> session_;
};

const Marker& own(const runtime::Marker& marker) { return static_cast<const Marker&>(marker); }

/// A command buffer can be submitted only once, so a replay encodes anew. All else is kept.
class Recording final : public runtime::Recording {
 public:
  Recording(std::shared_ptr<Session> session, std::span<const runtime::Launch> launches)
      : session_(std::move(session)) {
    bound_.reserve(launches.size());
    for (const runtime::Launch& launch : launches) bound_.push_back(session_->bind(launch));
  }

  void rebind(std::size_t position, const runtime::Launch& launch) override {
    bound_[position] = session_->bind(launch);
  }

  void replay(runtime::Queue& /*queue*/) override { session_->run(bound_, Session::Submit::now); }

 private:
  std::shared_ptr<Session> session_;
  std::vector<BoundLaunch> bound_;
};

class Backend final : public runtime::Backend,
                      public runtime::ReadbackFactory,
                      public runtime::StopwatchFactory {
 public:
  Backend(Adapter adapter, const Configuration& configuration)
      : adapter_(std::move(adapter)), dump_folder_(configuration.dump_folder) {}

  DeviceInfo describe() const override { return adapter_.info; }

  /// A packet of float32.
  std::int64_t row_alignment() const override { return 16; }

  /// wgpu tracks whole buffers: within one, a dispatch that writes could bind nothing read-only.
  runtime::MemoryRules memory_rules() const override {
    return {.whole_allocations = true, .largest_allocation = adapter_.target.buffer_bytes};
  }

  std::uintptr_t allocate(std::int64_t bytes) override {
    const Session::Lock lock(*claim());
    return session_->buffers.allocate(bytes);
  }

  void release(std::uintptr_t allocation) noexcept override { session_->release(allocation); }

  void upload(runtime::Queue& /*queue*/, runtime::Address to,
              std::span<const std::byte> bytes) override {
    session_->upload(to, bytes);
  }

  void download(runtime::Queue& /*queue*/, runtime::Address from,
                std::span<std::byte> bytes) override {
    session_->download(from, bytes);
  }

  std::unique_ptr<runtime::Readback> start_readback(runtime::Address from,
                                                    std::int64_t bytes) override {
    return webgpu::start_readback(session_, from, bytes);
  }

  bool supports(const ir::Problem& problem) const override {
    return webgpu::supports(problem, adapter_.target);
  }

  bool runs_for_each() const override { return true; }

  std::shared_ptr<const runtime::Kernel> prepare(const ir::Problem& problem) override {
    const Target& target = adapter_.target;
    return std::make_shared<Kernel>(make_plan(problem, target), target, claim()->pipelines,
                                    count_compile);
  }

  void launch(runtime::Queue& /*queue*/, const runtime::Launch& launch) override {
    const BoundLaunch bound = session_->bind(launch);
    session_->run({&bound, 1}, Session::Submit::if_worthwhile);
  }

  std::unique_ptr<runtime::Recording> record(std::span<const runtime::Launch> launches) override {
    return std::make_unique<Recording>(claim(), launches);
  }

  std::unique_ptr<runtime::Stopwatch> record_timed(
      std::span<const runtime::Launch> launches,
      runtime::Stopwatch::Granularity granularity) override {
    return adapter_.has_timestamps ? webgpu::make_stopwatch(claim(), launches, granularity)
                                   : nullptr;
  }

  std::unique_ptr<runtime::Queue> make_queue() override {
    claim();
    return std::make_unique<runtime::Queue>();
  }

  void synchronize(runtime::Queue& /*queue*/) override { session_->download({}, {}); }

  bool defers_faults() const override { return true; }

  std::unique_ptr<runtime::FaultRecord> make_fault_record() override {
    return std::make_unique<FaultRecord>(claim());
  }

  std::unique_ptr<runtime::Marker> mark(runtime::Queue& /*queue*/, bool timed) override {
    auto marker = std::make_unique<Marker>();
    const Session::Lock lock(*session_);
    Batcher& batcher = session_->batcher;
    if (timed && adapter_.has_timestamps) {
      batcher.stamp(marker->stamp.emplace(make_stamp(session_->gpu)).get());
    }
    marker->submission = batcher.submit();
    if (timed && !adapter_.has_timestamps) {
      batcher.wait(marker->submission);
      marker->host_time = Clock::now();
    }
    return marker;
  }

  /// The streams share one queue, so later work follows the marker already.
  void wait(runtime::Queue& /*queue*/, const runtime::Marker& /*marker*/) override {}

  bool reached(const runtime::Marker& marker) override {
    const Session::Lock lock(*session_);
    return session_->batcher.is_done(own(marker).submission);
  }

  double seconds_between(const runtime::Marker& start, const runtime::Marker& end) override {
    if (!adapter_.has_timestamps) {
      return std::chrono::duration<double>(own(end).host_time - own(start).host_time).count();
    }
    const Session::Lock lock(*session_);
    const std::uint64_t first = session_->batcher.read_stamp(own(start).stamp->get());
    const std::uint64_t last = session_->batcher.read_stamp(own(end).stamp->get());
    const auto ticks = static_cast<double>(static_cast<std::int64_t>(last - first));
    return ticks * adapter_.library->seconds_per_tick(session_->gpu.queue());
  }

 private:
  /// Whoever holds a queue, a marker or an allocation has been through here.
  const std::shared_ptr<Session>& claim() {
    const std::lock_guard lock(claim_mutex_);
    if (!session_) session_ = Session::open(adapter_, dump_folder_);
    return session_;
  }

  Adapter adapter_;
  std::filesystem::path dump_folder_;
  std::mutex claim_mutex_;
  std::shared_ptr<Session> session_;
};

}  // namespace

std::unique_ptr<runtime::Backend> make_backend(Adapter adapter,
                                               const Configuration& configuration) {
  return std::make_unique<Backend>(std::move(adapter), configuration);
}

}  // namespace tenslet::webgpu
