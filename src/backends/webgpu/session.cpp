#include "backends/webgpu/session.hpp"

#include <cstdlib>
#include <utility>

#include "backends/webgpu/kernel.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/indexer.hpp"

namespace tenslet::webgpu {
namespace {

/// As shaders/indices.wgsl writes it.
struct IndexFault {
  std::uint16_t is_set = 0;
  std::uint16_t indexer = 0;
  std::uint32_t size = 0;
  std::int64_t index = 0;
};

/// A software driver that is still at work when its static objects are destroyed crashes.
class OpenSessions {
 public:
  /// Never destroyed, since it serves at exit.
  static OpenSessions& instance() {
    static OpenSessions& sessions = *new OpenSessions;
    return sessions;
  }

  void add(const std::shared_ptr<Session>& session) {
    const std::lock_guard lock(mutex_);
    sessions_.push_back(session);
  }

 private:
  OpenSessions() {
    // Exit runs these backwards, and then the handlers of the drivers, which are loaded by now.
    std::atexit([] { have_drivers_ended = true; });
    runtime::watch_for_exit([] { instance().finish(); });
  }

  /// It waits for no lock, since a thread that still holds one has hung or was left by a fork.
  void finish() {
    const std::unique_lock list_lock(mutex_, std::try_to_lock);
    if (!list_lock) return;
    for (const std::weak_ptr<Session>& watched : sessions_) {
      const std::shared_ptr<Session> session = watched.lock();
      if (!session || !session->gpu.is_reachable()) continue;
      const std::unique_lock lock(session->mutex, std::try_to_lock);
      if (lock) session->batcher.wait_at_exit();
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Session>> sessions_;
};

Window whole_words(runtime::Address address, std::size_t bytes) {
  const std::int64_t lead = address.offset % 4;
  return {address.allocation, address.offset - lead,
          round_up(lead + static_cast<std::int64_t>(bytes), 4)};
}

}  // namespace

Session::Lock::Lock(Session& session) {
  session.gpu.check_reachable();
  lock_ = std::unique_lock(session.mutex);
}

Session::Session(Adapter adapter, std::filesystem::path dump_folder)
    : gpu(std::move(adapter)),
      pipelines(gpu, std::move(dump_folder)),
      batcher(gpu),
      buffers(gpu, batcher.parameters()) {}

std::shared_ptr<Session> Session::open(Adapter adapter, std::filesystem::path dump_folder) {
  const runtime::DriverCall call;
  auto session = std::make_shared<Session>(std::move(adapter), std::move(dump_folder));
  OpenSessions::instance().add(session);
  return session;
}

void Session::release(std::uintptr_t allocation) noexcept {
  // Not a Lock, which throws if the driver shuts down while this thread is held.
  const runtime::DriverCall call;
  if (!gpu.is_reachable()) return;
  const std::lock_guard lock(mutex);
  try {
    batcher.wait(batcher.submit());
  } catch (const Error&) {
    // The device is lost, which its next use reports. Nothing more will be submitted.
  }
  buffers.release(allocation);
}

Queue::Queue(std::shared_ptr<Session> session) : session_(std::move(session)) {
  const Session::Lock lock(*session_);
  // New buffers hold zeros.
  fault_ = session_->buffers.allocate(sizeof(IndexFault));
}

Queue::~Queue() { session_->release(fault_); }

BoundLaunch Queue::bind(const runtime::Launch& launch) const {
  const auto& kernel = static_cast<const Kernel&>(*launch.kernel);
  std::vector<Kernel::Stage> stages = kernel.stages(launch, fault_);
  BoundLaunch bound{.may_fault = kernel.may_fault()};
  const Session::Lock lock(*session_);
  for (auto& [step, pipeline, connection] : stages) {
    std::int64_t bytes = 0;
    for (const Window& window : connection.windows) bytes += window.bytes;
    bound.dispatches.push_back(
        {.pipeline = pipeline.handle,
         .group = session_->buffers.bind(pipeline.layout, std::move(connection.windows)),
         .parameters = std::move(connection.parameters),
         .grid = step->grid(),
         .bytes = bytes});
  }
  return bound;
}

void Queue::run(std::span<const BoundLaunch> launches, Submit when,
                const std::function<void(bool is_end)>& between) {
  const Session::Lock lock(*session_);
  Batcher& batcher = session_->batcher;
  for (const BoundLaunch& launch : launches) {
    is_suspect_ |= launch.may_fault;
    for (const Dispatch& dispatch : launch.dispatches) {
      if (between) between(false);
      batcher.dispatch(dispatch);
    }
  }
  if (between) between(true);
  if (when == Submit::now) {
    batcher.submit();
  } else {
    batcher.submit_if_worthwhile();
  }
}

void Queue::upload(runtime::Address to, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  require<DeviceError>(to.offset % 4 == 0, "webgpu: an upload starts at {}, within a word",
                       to.offset);
  const Session::Lock lock(*session_);
  session_->batcher.upload(session_->buffers.buffer_of(whole_words(to, bytes.size())), to.offset,
                           bytes);
}

void Queue::download(runtime::Address from, std::span<std::byte> bytes) {
  const Session::Lock lock(*session_);
  Batcher& batcher = session_->batcher;
  if (!bytes.empty()) {
    batcher.download(session_->buffers.buffer_of(whole_words(from, bytes.size())), from.offset,
                     bytes);
  }
  if (std::exchange(is_suspect_, false)) report_fault();
  batcher.wait(batcher.submit());
}

void Queue::report_fault() {
  WGPUBuffer record = session_->buffers.buffer_of({fault_, 0, sizeof(IndexFault)});
  IndexFault fault;
  session_->batcher.download(record, 0, std::as_writable_bytes(std::span(&fault, 1)));
  if (fault.is_set == 0) return;
  const IndexFault none;
  session_->batcher.upload(record, 0, std::as_bytes(std::span(&none, 1)));
  ir::refuse_index(static_cast<ir::Indexer>(fault.indexer), fault.index, fault.size);
}

}  // namespace tenslet::webgpu
