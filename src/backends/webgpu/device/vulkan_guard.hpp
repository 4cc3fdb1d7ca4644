// Gives wgpu-native the hooks of vulkan_hooks.hpp. It offers no hook, but it finds all of
// Vulkan through one lookup as an instance is made.
#pragma once

#include <cstdint>

namespace tenslet::webgpu {

/// An instance that is made on this thread while the guard lives has the hooks. Other users of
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

}  // namespace tenslet::webgpu
