// Keeps a failing driver from aborting the process.
//
// wgpu-native panics if Vulkan fails while adapters are listed, or commands are recorded, submitted
// or waited for, and also if it submits to a device that another thread's failure has just made
// invalid. So its instance is given hooks for the functions concerned. They note a failure for
// Tenslet, and tell wgpu that all went well. From then until the failure is taken, they give the
// driver no more work from that thread.
#pragma once

#include <cstdint>

namespace tenslet::webgpu {

struct VulkanFailure {
  static constexpr std::int32_t device_lost = -4;

  const char* function = nullptr;
  std::int32_t result = 0;
};

/// Given the loader's `vkGetInstanceProcAddr`, returns one that hands out the hooks.
void* with_hooks(void* lookup);

/// Whether a failure has been kept from wgpu on this thread, and not yet taken.
bool has_vulkan_failed();

/// As if one had. A poll then waits until the device is idle, whatever wgpu believes was submitted.
void feign_vulkan_failure();

/// Takes that failure, if there is one. wgpu may now hold objects that were never made, so nothing
/// more may be recorded for that device, submitted to it or waited for.
VulkanFailure take_vulkan_failure();

}  // namespace tenslet::webgpu
