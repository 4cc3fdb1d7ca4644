#include "backends/webgpu/session.hpp"

#include <bit>
#include <cstdlib>
#include <exception>
#include <utility>

#include "backends/webgpu/kernel.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

/// The dispatches in the first submit of a replay that starts early.
constexpr std::size_t first_submit = 16;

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

}  // namespace

BufferRange whole_words(runtime::Address address, std::size_t bytes) {
  const std::int64_t lead = address.offset % 4;
  return {address.allocation, address.offset - lead,
          round_up(lead + static_cast<std::int64_t>(bytes), 4)};
}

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

BoundLaunch Session::bind(const runtime::Launch& launch) {
  const auto& kernel = static_cast<const Kernel&>(*launch.kernel);
  std::vector<Kernel::Stage> stages = kernel.stages(launch);
  BoundLaunch bound;
  const Session::Lock lock(*this);
  for (auto& [step, pipeline, bindings] : stages) {
    std::int64_t bytes = 0;
    for (const BufferRange& range : bindings.ranges) bytes += range.bytes;
    bound.dispatches.push_back({.pipeline = pipeline.handle,
                                .group = buffers.bind(pipeline.layout, std::move(bindings.ranges)),
                                .parameters = std::move(bindings.parameters),
                                .grid = step->grid(),
                                .bytes = bytes,
                                .work = step->work()});
  }
  return bound;
}

void Session::run(std::span<const BoundLaunch> launches, Submit when,
                  const std::function<void(bool is_end)>& between) {
  const Session::Lock lock(*this);
  try {
    // An idle device starts on a long replay while the rest is encoded, in submits that grow.
    std::size_t count = 0;
    for (const BoundLaunch& launch : launches) count += launch.dispatches.size();
    const bool starts_early = !between && count >= 4 * first_submit && batcher.is_idle();
    for (std::size_t at = 0; const BoundLaunch& launch : launches) {
      for (const Dispatch& dispatch : launch.dispatches) {
        if (starts_early && at >= first_submit && std::has_single_bit(at)) batcher.submit();
        if (between) between(false);
        batcher.dispatch(dispatch);
        ++at;
      }
    }
    if (between) between(true);
    if (when == Submit::now) {
      batcher.submit();
    } else {
      batcher.submit_if_worthwhile();
    }
  } catch (const std::exception& error) {
    // What has been encoded cannot be taken back, and may be half of a step.
    gpu.lose(error.what());
    throw;
  }
}

void Session::upload(runtime::Address to, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  require<DeviceError>(to.offset % 4 == 0, "webgpu: an upload starts at {}, within a word",
                       to.offset);
  const Session::Lock lock(*this);
  batcher.upload(buffers.buffer_of(whole_words(to, bytes.size())), to.offset, bytes);
}

void Session::download(runtime::Address from, std::span<std::byte> bytes) {
  const Session::Lock lock(*this);
  if (!bytes.empty()) {
    batcher.download(buffers.buffer_of(whole_words(from, bytes.size())), from.offset, bytes);
  }
  batcher.wait(batcher.submit());
}

}  // namespace tenslet::webgpu
