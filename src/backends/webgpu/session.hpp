// All that the back end keeps for a device once it is claimed. WebGPU has one queue, so the streams
// share it: work runs in the order of the calls, and needs no further ordering.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/webgpu/device/batcher.hpp"
#include "backends/webgpu/device/pipelines.hpp"
#include "runtime/backend.hpp"

namespace tenslet::webgpu {

/// A launch, ready to be encoded any number of times.
struct BoundLaunch {
  std::vector<Dispatch> dispatches;
};

/// Only these are copied.
BufferRange whole_words(runtime::Address address, std::size_t bytes);

struct Session {
  /// Gives the use of `batcher` and `buffers`. Throws DeviceError in the child of a fork.
  class Lock {
   public:
    explicit Lock(Session& session);

   private:
    runtime::DriverCall call_;
    std::unique_lock<std::mutex> lock_;
  };

  Session(Adapter adapter, std::filesystem::path dump_folder);

  /// Makes one, and sees that its work is over before the driver shuts down at exit.
  static std::shared_ptr<Session> open(Adapter adapter, std::filesystem::path dump_folder);

  /// Waits for all the work so far.
  void release(std::uintptr_t allocation) noexcept;

  /// Whatever can go wrong with a launch does so here, before any of it is queued.
  BoundLaunch bind(const runtime::Launch& launch);

  enum class Submit : std::uint8_t { if_worthwhile, now };
  /// `between` is called, under the mutex, before each dispatch and at the end. Any failure loses
  /// the device.
  void run(std::span<const BoundLaunch> launches, Submit when,
           const std::function<void(bool is_end)>& between = {});

  void upload(runtime::Address to, std::span<const std::byte> bytes);
  /// Waits for all the work.
  void download(runtime::Address from, std::span<std::byte> bytes);

  Gpu gpu;
  Pipelines pipelines;
  /// Guards the two below. It is held while waiting, as wgpu would hold up a submit then anyway.
  std::mutex mutex;
  Batcher batcher;
  Buffers buffers;
};

}  // namespace tenslet::webgpu
