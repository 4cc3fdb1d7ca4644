// Keeps a lost device from aborting the process.
//
// A driver tells of a loss when work is submitted or waited for, and wgpu-native panics on any
// failure of those two. It offers no hook, but it finds all of Vulkan through one lookup as an
// instance is made. So that instance is given stand-ins for the few functions concerned. They note
// a failure for Tenslet, and tell wgpu that the work is done.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tenslet::webgpu {

/// An instance that is made on this thread while the guard lives has the stand-ins. Other users of
/// the same library are not affected.
class VulkanGuard {
 public:
  /// `wgpu` is the library's handle from `dlopen`.
  explicit VulkanGuard(void* wgpu);
  VulkanGuard(const VulkanGuard&) = delete;
  VulkanGuard& operator=(const VulkanGuard&) = delete;
  ~VulkanGuard();

 private:
  /// Where the library keeps the address of `dlsym`. Null if that cannot be changed.
  std::uintptr_t* slot_;
  std::uintptr_t original_ = 0;
  bool is_read_only_ = false;
};

/// The failure, if any, that was kept from wgpu on this thread since this was last asked. After
/// one, nothing may be submitted to that device or waited for.
std::optional<std::string> take_vulkan_failure();

}  // namespace tenslet::webgpu
