// A libvulkan.so.1 that passes calls on to the real one, until it is told to fail them. A program
// that links it gives it to wgpu-native too.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace failing_vulkan {

inline constexpr std::int32_t out_of_device_memory = -2;
inline constexpr std::int32_t device_lost = -4;

/// Lets `skipped` calls of these functions through, and then fails them all. `names` must last.
void fail_from(std::span<const std::string_view> names, std::int32_t result, int skipped);
/// Returns whether any call was failed.
bool stop_failing();

}  // namespace failing_vulkan
