// A libvulkan.so.1 that passes calls on to the real one, until it is told to fail them. A program
// that links it gives it to wgpu-native too.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace failing_vulkan {

inline constexpr std::int32_t out_of_device_memory = -2;
inline constexpr std::int32_t device_lost = -4;

/// Every function that Tenslet's use of wgpu calls, and that can fail.
inline constexpr auto fallible =
    std::to_array<std::string_view>({"vkEnumerateInstanceVersion",
                                     "vkEnumerateInstanceLayerProperties",
                                     "vkEnumerateInstanceExtensionProperties",
                                     "vkCreateInstance",
                                     "vkEnumeratePhysicalDevices",
                                     "vkEnumerateDeviceExtensionProperties",
                                     "vkCreateDevice",
                                     "vkCreateBuffer",
                                     "vkAllocateMemory",
                                     "vkBindBufferMemory",
                                     "vkMapMemory",
                                     "vkFlushMappedMemoryRanges",
                                     "vkInvalidateMappedMemoryRanges",
                                     "vkCreateShaderModule",
                                     "vkCreatePipelineLayout",
                                     "vkCreateComputePipelines",
                                     "vkCreateDescriptorSetLayout",
                                     "vkCreateDescriptorPool",
                                     "vkAllocateDescriptorSets",
                                     "vkCreateQueryPool",
                                     "vkCreateCommandPool",
                                     "vkResetCommandPool",
                                     "vkAllocateCommandBuffers",
                                     "vkBeginCommandBuffer",
                                     "vkEndCommandBuffer",
                                     "vkCreateSemaphore",
                                     "vkCreateFence",
                                     "vkResetFences",
                                     "vkQueueSubmit",
                                     "vkWaitSemaphores",
                                     "vkWaitSemaphoresKHR",
                                     "vkGetSemaphoreCounterValue",
                                     "vkGetSemaphoreCounterValueKHR",
                                     "vkWaitForFences",
                                     "vkGetFenceStatus"});

/// Hides timeline semaphores and coherent memory, without which wgpu makes other calls. It must
/// come before devices are looked for.
void pose_as_basic_driver();

/// Lets `skipped` calls of these functions through, and then fails them all. `names` must last.
void fail_from(std::span<const std::string_view> names, std::int32_t result, int skipped);
/// Returns whether any call was failed.
bool stop_failing();

}  // namespace failing_vulkan
