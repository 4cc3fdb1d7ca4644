// A claimed adapter, and its errors. wgpu reports them through a callback, on the thread that made
// the call and before that returns. Any thread may use this class.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>

#include "backends/webgpu/device/adapter.hpp"

namespace tenslet::webgpu {

class Gpu {
 public:
  /// Noting an error takes no memory, since nothing may be thrown through wgpu.
  using Message = std::array<char, 2048>;

  /// Throws DeviceError.
  explicit Gpu(Adapter adapter);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  const Adapter& adapter() const { return adapter_; }
  const Library& wgpu() const { return *adapter_.library; }
  WGPUDevice device() const { return device_.get(); }
  WGPUQueue queue() const { return queue_.get(); }

  /// Throws DeviceError if the device is lost, or if a call has failed on this thread since the
  /// last check. A failed call gives an invalid object, which must never reach a submit.
  void check(std::string_view activity) const;

  /// Whether the driver may be called. A fork copies the device, with its locks in any state, but
  /// none of its driver's threads. And a program's static objects may outlive the driver.
  bool is_reachable() const {
    return wgpu().fork_depth == runtime::fork_depth() && !have_drivers_ended;
  }
  /// Throws DeviceError if not.
  void check_reachable() const;

  /// As the library's, but they throw DeviceError if the driver fails, which loses the device.
  std::uint64_t submit(std::span<const WGPUCommandBuffer> commands);
  void poll(const std::uint64_t* submission);

  /// From now on, every check throws.
  void lose(std::string_view reason) const;

  /// Waits for whatever a lost device may still be running. No other thread may submit meanwhile.
  void settle();

  /// Throws OutOfMemoryError.
  Owned<WGPUBuffer> make_buffer(std::int64_t bytes, WGPUBufferUsage usage) const;

 private:
  Owned<WGPUDevice> request_device();
  void check_not_lost() const;
  /// Loses the device if Vulkan has failed on this thread.
  void note_driver_failure() const;

  Adapter adapter_;
  mutable std::mutex loss_mutex_;
  mutable Message loss_{};
  Owned<WGPUDevice> device_;
  Owned<WGPUQueue> queue_;
};

}  // namespace tenslet::webgpu
