// wgpu-native, loaded at run time, as a table of the functions that Tenslet calls. Many others in
// webgpu.h are not implemented there, and abort the process.
#pragma once

#include <webgpu.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "runtime/process.hpp"

namespace tenslet::webgpu {

/// Set at exit, just before the drivers shut down. NVIDIA's crashes in any call after that.
inline constinit std::atomic<bool> have_drivers_ended = false;

template <class Handle>
struct Releaser {
  Releaser(void (*function)(Handle)) : release(function) {}

  void operator()(Handle handle) const {
    if (!have_drivers_ended) release(handle);
  }

  void (*release)(Handle);
};

/// Holds one reference to an object of wgpu's.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Handle>>;

std::string_view view_of(WGPUStringView text);

/// It is never unloaded: the drivers beneath it leave threads and exit handlers behind them.
class Library {
  /// Converts to a pointer to whichever function it is given to.
  struct Symbol {
    void* address;

    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  Symbol find(const char* name) const;

  std::string path_;
  void* handle_;

 public:
  /// Loads the first of `places` that is there. Throws DeviceError, saying what is missing.
  explicit Library(std::span<const std::string> places);

  /// `runtime::fork_depth` when it was loaded. Drivers start their threads as they are found.
  int fork_depth = runtime::fork_depth();

  // wgpu-native's extensions. They change between its versions, and only library.cpp sees them.

  /// Leaves out OpenGL, whose compute shaders are too limited.
  Owned<WGPUInstance> create_instance() const;
  std::vector<Owned<WGPUAdapter>> adapters_of(WGPUInstance instance) const;
  static WGPUFeatureName subgroups_feature();
  /// Returns the submission's number. It aborts on any invalid command buffer.
  std::uint64_t submit(WGPUQueue queue, std::span<const WGPUCommandBuffer> commands) const;
  /// Runs the callbacks that are due, after waiting for a submission if one is named.
  void poll(WGPUDevice device, const std::uint64_t* submission) const;
  double seconds_per_tick(WGPUQueue queue) const;

  WGPUProcAdapterGetInfo get_adapter_info = find("wgpuAdapterGetInfo");
  WGPUProcAdapterInfoFreeMembers free_adapter_info = find("wgpuAdapterInfoFreeMembers");
  WGPUProcAdapterGetLimits get_limits = find("wgpuAdapterGetLimits");
  WGPUProcAdapterHasFeature has_feature = find("wgpuAdapterHasFeature");
  WGPUProcAdapterRequestDevice request_device = find("wgpuAdapterRequestDevice");
  WGPUProcDeviceGetQueue get_queue = find("wgpuDeviceGetQueue");
  WGPUProcDeviceRelease release_device = find("wgpuDeviceRelease");
  WGPUProcQueueRelease release_queue = find("wgpuQueueRelease");

  WGPUProcDeviceCreateBuffer create_buffer = find("wgpuDeviceCreateBuffer");
  WGPUProcBufferMapAsync map_buffer = find("wgpuBufferMapAsync");
  WGPUProcBufferGetMappedRange get_range = find("wgpuBufferGetMappedRange");
  WGPUProcBufferGetConstMappedRange get_const_range = find("wgpuBufferGetConstMappedRange");
  WGPUProcBufferUnmap unmap_buffer = find("wgpuBufferUnmap");
  WGPUProcBufferDestroy destroy_buffer = find("wgpuBufferDestroy");
  WGPUProcBufferRelease release_buffer = find("wgpuBufferRelease");

  WGPUProcDeviceCreateShaderModule create_shader = find("wgpuDeviceCreateShaderModule");
  WGPUProcShaderModuleRelease release_shader = find("wgpuShaderModuleRelease");
  WGPUProcDeviceCreateBindGroupLayout create_group_layout = find("wgpuDeviceCreateBindGroupLayout");
  WGPUProcBindGroupLayoutRelease release_group_layout = find("wgpuBindGroupLayoutRelease");
  WGPUProcDeviceCreatePipelineLayout create_layout = find("wgpuDeviceCreatePipelineLayout");
  WGPUProcPipelineLayoutRelease release_layout = find("wgpuPipelineLayoutRelease");
  WGPUProcDeviceCreateComputePipeline create_pipeline = find("wgpuDeviceCreateComputePipeline");
  WGPUProcComputePipelineRelease release_pipeline = find("wgpuComputePipelineRelease");
  WGPUProcDeviceCreateBindGroup create_group = find("wgpuDeviceCreateBindGroup");
  WGPUProcBindGroupRelease release_group = find("wgpuBindGroupRelease");
  WGPUProcDeviceCreateQuerySet create_queries = find("wgpuDeviceCreateQuerySet");
  WGPUProcQuerySetRelease release_queries = find("wgpuQuerySetRelease");

  WGPUProcDeviceCreateCommandEncoder create_encoder = find("wgpuDeviceCreateCommandEncoder");
  WGPUProcCommandEncoderCopyBufferToBuffer copy = find("wgpuCommandEncoderCopyBufferToBuffer");
  WGPUProcCommandEncoderResolveQuerySet resolve = find("wgpuCommandEncoderResolveQuerySet");
  WGPUProcCommandEncoderBeginComputePass begin_pass = find("wgpuCommandEncoderBeginComputePass");
  WGPUProcCommandEncoderFinish finish = find("wgpuCommandEncoderFinish");
  WGPUProcCommandEncoderRelease release_encoder = find("wgpuCommandEncoderRelease");
  WGPUProcCommandBufferRelease release_commands = find("wgpuCommandBufferRelease");
  WGPUProcComputePassEncoderSetPipeline set_pipeline = find("wgpuComputePassEncoderSetPipeline");
  WGPUProcComputePassEncoderSetBindGroup set_group = find("wgpuComputePassEncoderSetBindGroup");
  WGPUProcComputePassEncoderDispatchWorkgroups dispatch =
      find("wgpuComputePassEncoderDispatchWorkgroups");
  WGPUProcComputePassEncoderEnd end_pass = find("wgpuComputePassEncoderEnd");
  WGPUProcComputePassEncoderRelease release_pass = find("wgpuComputePassEncoderRelease");

 private:
  /// Looked up with the rest, so that no later call can find one missing.
  struct Extensions;
  std::shared_ptr<const Extensions> extensions_;
};

}  // namespace tenslet::webgpu
