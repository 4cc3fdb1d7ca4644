#include "backends/webgpu/device/vulkan_hooks.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>

namespace tenslet::webgpu {
namespace {

// The little of Vulkan that is needed, so that building needs none of its headers.
using Result = std::int32_t;
/// An adapter, a device, a queue or a command buffer.
using Object = void*;
/// Any other object. Zero is none, which may be destroyed.
using Handle = std::uint64_t;
using Data = const void*;
using Word = std::uint32_t;
using Size = std::uint64_t;
using Function = void (*)();
using Lookup = Function (*)(Object instance_or_device, const char* name);
constexpr Result success = 0;

struct CommandBufferRequest {
  Word type;
  Data next;
  Handle pool;
  Word level;
  Word count;
};

/// A function's name, as a template's argument.
template <std::size_t size>
struct Name {
  constexpr Name(const char (&given)[size]) { std::ranges::copy(given, text.begin()); }

  std::array<char, size> text{};
};

/// The loader's own, which serve every instance and driver.
template <Name name>
constinit std::atomic<Function> original = nullptr;
constinit std::atomic<Lookup> find_for_instance = nullptr;
constinit std::atomic<Lookup> find_for_device = nullptr;
constinit std::atomic<Result (*)(Object)> wait_until_idle = nullptr;

thread_local constinit VulkanFailure failure;

struct Hook {
  const char* name;
  std::atomic<Function>* original;
  Function function;
};

/// `function` is a lambda with the Vulkan function's signature.
template <Name name>
Hook hook(auto function) {
  return {name.text.data(), &original<name>, reinterpret_cast<Function>(+function)};
}

template <Name name, class Returned = Result, class... Arguments>
Returned call_driver(Arguments... arguments) {
  return reinterpret_cast<Returned (*)(Arguments...)>(original<name>.load())(arguments...);
}

template <Name name>
Result attempt(auto... arguments) {
  if (has_vulkan_failed()) return success;
  const Result result = call_driver<name>(arguments...);
  if (result >= success) return result;
  failure = {name.text.data(), result};
  return success;
}

/// wgpu frees what finished work has used, so the work must really be over. On a lost device,
/// Vulkan promises that the second wait ends.
template <Name name>
Result attempt_wait(Object device, auto... arguments) {
  const Result result = attempt<name>(device, arguments...);
  if (has_vulkan_failed()) wait_until_idle.load()(device);
  return result;
}

// The kinds of hook. `Arguments` follow the function's first.

template <Name name, class... Arguments>
Hook call() {
  return hook<name>(
      [](Object object, Arguments... arguments) { return attempt<name>(object, arguments...); });
}

/// After a failure, the command buffer may not have been made or begun.
template <Name name, class... Arguments>
Hook command() {
  return hook<name>([](Object commands, Arguments... arguments) {
    if (!has_vulkan_failed()) call_driver<name, void>(commands, arguments...);
  });
}

template <Name name, class... Arguments>
Hook creation() {
  return hook<name>(
      [](Object device, Arguments... arguments, Data description, Data allocator, Handle* made) {
        const Result result = attempt<name>(device, arguments..., description, allocator, made);
        if (has_vulkan_failed()) *made = 0;
        return result;
      });
}

/// Any handle will do but null, which wgpu asserts against. It frees these only with their pool.
template <Name name>
Hook command_buffer_allocation() {
  return hook<name>([](Object device, const CommandBufferRequest* request, Object* made) {
    const Result result = attempt<name>(device, request, made);
    if (has_vulkan_failed()) std::fill_n(made, request->count, device);
    return result;
  });
}

/// wgpu resets a pool as it drops an encoder, which may be after the failure has been taken. It
/// ignores the result.
template <Name name>
Hook pool_reset() {
  return hook<name>([](Object device, Handle pool, Word flags) {
    return pool != 0 ? call_driver<name>(device, pool, flags) : success;
  });
}

template <Name name, class... Arguments>
Hook wait() {
  return hook<name>([](Object device, Arguments... arguments) {
    return attempt_wait<name>(device, arguments...);
  });
}

template <Name name>
Hook semaphore_reading() {
  return hook<name>([](Object device, Handle semaphore, Size* value) {
    const Result result = attempt_wait<name>(device, semaphore, value);
    if (has_vulkan_failed()) *value = std::numeric_limits<Size>::max();
    return result;
  });
}

template <Name name>
Hook listing() {
  return hook<name>([](Object adapter, Data layer, Word* count, void* entries) {
    const Result result = attempt<name>(adapter, layer, count, entries);
    if (has_vulkan_failed()) *count = 0;
    return result;
  });
}

/// wgpu itself reports a failure to make or map a buffer, or to make a bind group or a query set.
auto hooks() {
  return std::array{
      listing<"vkEnumerateDeviceExtensionProperties">(),

      creation<"vkCreateCommandPool">(),
      pool_reset<"vkResetCommandPool">(),
      command_buffer_allocation<"vkAllocateCommandBuffers">(),
      call<"vkBeginCommandBuffer", Data>(),
      call<"vkEndCommandBuffer">(),

      // All that Tenslet's use of wgpu records.
      command<"vkCmdPipelineBarrier", Word, Word, Word, Word, Data, Word, Data, Word, Data>(),
      command<"vkCmdFillBuffer", Handle, Size, Size, Word>(),
      command<"vkCmdCopyBuffer", Handle, Handle, Word, Data>(),
      command<"vkCmdBindPipeline", Word, Handle>(),
      command<"vkCmdBindDescriptorSets", Word, Handle, Word, Word, Data, Word, Data>(),
      command<"vkCmdDispatch", Word, Word, Word>(),
      command<"vkCmdResetQueryPool", Handle, Word, Word>(),
      command<"vkCmdWriteTimestamp", Word, Handle, Word>(),
      command<"vkCmdCopyQueryPoolResults", Handle, Word, Word, Handle, Size, Size, Word>(),

      call<"vkFlushMappedMemoryRanges", Word, Data>(),
      call<"vkInvalidateMappedMemoryRanges", Word, Data>(),
      creation<"vkCreateSemaphore">(),
      creation<"vkCreateFence">(),
      call<"vkResetFences", Word, Data>(),
      call<"vkQueueSubmit", Word, Data, Handle>(),

      wait<"vkWaitSemaphores", Data, Size>(),
      wait<"vkWaitSemaphoresKHR", Data, Size>(),
      semaphore_reading<"vkGetSemaphoreCounterValue">(),
      semaphore_reading<"vkGetSemaphoreCounterValueKHR">(),
      wait<"vkWaitForFences", Word, Data, Word, Size>(),
      wait<"vkGetFenceStatus", Handle>(),

      // wgpu would print a message, and leak memory.
      call<"vkBindBufferMemory", Handle, Handle, Size>(),

      // Pipelines are made while other threads submit.
      creation<"vkCreateDescriptorSetLayout">(),
      creation<"vkCreatePipelineLayout">(),
      creation<"vkCreateShaderModule">(),
      creation<"vkCreateComputePipelines", Handle, Word>(),
  };
}

/// The hook for a function that was found, if it has one.
Function substitute(std::string_view name, Function found) {
  if (found == nullptr) return found;
  for (const Hook& entry : hooks()) {
    if (name == entry.name && *entry.original != nullptr) return entry.function;
  }
  return found;
}

Function lookup_for_device(Object device, const char* name) {
  return substitute(name, find_for_device.load()(device, name));
}

Function lookup_for_instance(Object instance, const char* name) {
  const Lookup find = find_for_instance;
  const Function found = find(instance, name);
  // wgpu asks for this one before any that has a hook.
  if (found == nullptr || std::string_view(name) != "vkGetDeviceProcAddr") {
    return substitute(name, found);
  }
  for (const Hook& entry : hooks()) {
    if (const Function function = find(instance, entry.name)) *entry.original = function;
  }
  wait_until_idle = reinterpret_cast<Result (*)(Object)>(find(instance, "vkDeviceWaitIdle"));
  find_for_device = reinterpret_cast<Lookup>(found);
  return reinterpret_cast<Function>(lookup_for_device);
}

}  // namespace

void* with_hooks(void* lookup) {
  find_for_instance = reinterpret_cast<Lookup>(lookup);
  return reinterpret_cast<void*>(lookup_for_instance);
}

bool has_vulkan_failed() { return failure.result != success; }

void feign_vulkan_failure() { failure = {"a feigned call", VulkanFailure::device_lost}; }

VulkanFailure take_vulkan_failure() { return std::exchange(failure, {}); }

}  // namespace tenslet::webgpu
