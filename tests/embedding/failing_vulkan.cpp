#include "embedding/failing_vulkan.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

namespace failing_vulkan {
namespace {

using Word = std::uintptr_t;
using Lookup = void* (*)(void*, const char*);
/// Each function below takes at most six integers or pointers, which all travel in registers.
using Function = std::int32_t (*)(Word, Word, Word, Word, Word, Word);

constexpr std::array fallible{"vkQueueSubmit",
                              "vkWaitSemaphores",
                              "vkWaitSemaphoresKHR",
                              "vkGetSemaphoreCounterValue",
                              "vkGetSemaphoreCounterValueKHR",
                              "vkWaitForFences",
                              "vkGetFenceStatus",
                              "vkCreateBuffer",
                              "vkAllocateMemory",
                              "vkCreateShaderModule",
                              "vkCreatePipelineLayout",
                              "vkCreateComputePipelines",
                              "vkCreateDescriptorSetLayout",
                              "vkCreateDescriptorPool"};

constinit std::array<std::atomic<Function>, fallible.size()> originals{};
constinit std::atomic<Lookup> find_for_device = nullptr;

struct Plan {
  std::span<const std::string_view> names;
  std::int32_t result = 0;
  int skipped = 0;
};
constinit std::mutex mutex;
constinit Plan plan;

template <std::size_t at>
std::int32_t call(Word a, Word b, Word c, Word d, Word e, Word f) {
  {
    const std::lock_guard lock(mutex);
    if (std::ranges::count(plan.names, fallible[at]) > 0 && --plan.skipped < 0) return plan.result;
  }
  return originals[at].load()(a, b, c, d, e, f);
}

void* wrapped(std::string_view name, void* found) {
  static constexpr auto calls = []<std::size_t... at>(std::index_sequence<at...>) {
    return std::array<Function, sizeof...(at)>{call<at>...};
  }
  (std::make_index_sequence<fallible.size()>());
  const auto at = static_cast<std::size_t>(std::ranges::find(fallible, name) - fallible.begin());
  const bool is_wrapped = found != nullptr && at < calls.size() && originals[at] != nullptr;
  return is_wrapped ? reinterpret_cast<void*>(calls[at]) : found;
}

void* for_device(void* device, const char* name) {
  return wrapped(name, find_for_device.load()(device, name));
}

}  // namespace

void fail_from(std::span<const std::string_view> names, std::int32_t result, int skipped) {
  const std::lock_guard lock(mutex);
  plan = {names, result, skipped};
}

bool stop_failing() {
  const std::lock_guard lock(mutex);
  return std::exchange(plan, {}).skipped < 0;
}

}  // namespace failing_vulkan

// NOLINTNEXTLINE(readability-identifier-naming): the name is Vulkan's.
extern "C" void* vkGetInstanceProcAddr(void* instance, const char* name) {
  using namespace failing_vulkan;
  static const auto find = reinterpret_cast<Lookup>(
      ::dlsym(::dlopen(REAL_LOADER, RTLD_NOW | RTLD_LOCAL), "vkGetInstanceProcAddr"));
  void* found = find(instance, name);
  if (found == nullptr || std::string_view(name) != "vkGetDeviceProcAddr") {
    return wrapped(name, found);
  }
  for (std::size_t at = 0; at < fallible.size(); ++at) {
    originals[at] = reinterpret_cast<Function>(find(instance, fallible[at]));
  }
  find_for_device = reinterpret_cast<Lookup>(found);
  return reinterpret_cast<void*>(for_device);
}
