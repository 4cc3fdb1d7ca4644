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

constinit std::atomic<bool> is_basic = false;

/// The start of a structure of features, with the first of them.
struct Features {
  std::uint32_t type;
  Features* next;
  std::uint32_t first;
};
constinit std::atomic<void (*)(void*, Features*)> get_features = nullptr;

void get_basic_features(void* adapter, Features* chain) {
  constexpr std::uint32_t timeline_semaphores = 1000207000;
  get_features.load()(adapter, chain);
  for (; chain != nullptr; chain = chain->next) {
    if (chain->type == timeline_semaphores) chain->first = 0;
  }
}

struct MemoryTypes {
  struct Type {
    std::uint32_t flags;
    std::uint32_t heap;
  };

  std::uint32_t count;
  std::array<Type, 32> types;
};
constinit std::atomic<void (*)(void*, MemoryTypes*)> get_memory = nullptr;

void get_basic_memory(void* adapter, MemoryTypes* memory) {
  constexpr std::uint32_t coherent = 4;
  get_memory.load()(adapter, memory);
  for (auto& type : std::span(memory->types).first(memory->count)) type.flags &= ~coherent;
}

template <class Query>
void* replaced(void* found, std::atomic<Query>& original, Query basic) {
  if (found == nullptr || !is_basic) return found;
  original = reinterpret_cast<Query>(found);
  return reinterpret_cast<void*>(basic);
}

}  // namespace

void pose_as_basic_driver() { is_basic = true; }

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
  const std::string_view wanted = name;
  if (wanted.starts_with("vkGetPhysicalDeviceFeatures2")) {
    return replaced(found, get_features, get_basic_features);
  }
  if (wanted == "vkGetPhysicalDeviceMemoryProperties") {
    return replaced(found, get_memory, get_basic_memory);
  }
  for (std::size_t at = 0; found != nullptr && at < fallible.size(); ++at) {
    if (wanted == fallible[at] || wanted == "vkGetDeviceProcAddr") {
      originals[at] = reinterpret_cast<Function>(find(instance, fallible[at].data()));
    }
  }
  if (found == nullptr || wanted != "vkGetDeviceProcAddr") return wrapped(name, found);
  find_for_device = reinterpret_cast<Lookup>(found);
  return reinterpret_cast<void*>(for_device);
}
