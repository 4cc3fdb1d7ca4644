// The registry of devices, and the public functions that ask about them.
#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <mutex>

#include <tenslet/memory.hpp>

#include "base/check.hpp"
#include "runtime/context.hpp"
#include "runtime/derived.hpp"

namespace tenslet {
namespace {

using runtime::Context;

/// In the order of the enumeration.
constexpr std::array<std::string_view, runtime::device_kinds> kind_names{"cpu", "cuda", "webgpu"};

/// The kinds that have a back end, best first.
constexpr std::array built_kinds{DeviceKind::cuda, DeviceKind::webgpu, DeviceKind::cpu};

/// The devices of one kind.
struct Family {
  std::mutex mutex;
  std::atomic<bool> is_discovered = false;
  std::string reason;
  /// Those found come first, then those attached.
  int found = 0;
  std::atomic<int> count = 0;
  std::array<Context*, runtime::max_devices> contexts{};

  Device add(DeviceKind kind, std::unique_ptr<runtime::Backend> backend) {
    const Device device(kind, count);
    contexts[static_cast<std::size_t>(device.index())] = new Context(device, std::move(backend));
    ++count;
    return device;
  }
};

/// Each kind is discovered apart, so that work on the CPU never loads a GPU's driver.
Family& family_of(DeviceKind kind) {
  static auto& families = *new std::array<Family, runtime::device_kinds>;
  Family& family = families.at(static_cast<std::size_t>(kind));
  if (family.is_discovered.load()) return family;

  const std::lock_guard lock(family.mutex);
  if (family.is_discovered.load()) return family;
  runtime::Discovery discovery = runtime::discover(kind);
  for (auto& backend : discovery.backends) {
    if (family.count < runtime::max_devices) family.add(kind, std::move(backend));
  }
  family.found = family.count;
  family.reason = std::move(discovery.reason);
  family.is_discovered = true;
  return family;
}

/// It stops at the first that it finds, so that work on CUDA never loads Vulkan's drivers.
Device best_device() {
  for (const DeviceKind kind : built_kinds) {
    const Device first(kind);
    if (family_of(kind).found > 0 && !describe(first).is_software) return first;
  }
  return Device(DeviceKind::cpu);
}

std::atomic<Context*> default_context = nullptr;

}  // namespace

Context& Context::of(Device device) {
  const Family& family = family_of(device.kind());
  if (device.index() >= 0 && device.index() < family.count) {
    return *family.contexts[static_cast<std::size_t>(device.index())];
  }
  require<DeviceError>(family.found > 0, "{} is not available: {}", device, family.reason);
  fail<DeviceError>("{} is not available: the last device of its kind here is {}", device,
                    Device(device.kind(), family.found - 1));
}

Device Context::attach(DeviceKind kind, std::unique_ptr<Backend> backend) {
  Family& family = family_of(kind);
  const std::lock_guard lock(family.mutex);
  require<UnsupportedError>(family.count < max_devices,
                            "attach: there can be at most {} devices of a kind", max_devices);
  return family.add(kind, std::move(backend));
}

Device::Device(std::string_view name) : kind_(DeviceKind::cpu), index_(0) {
  const std::size_t colon = name.find(':');
  const auto kind = std::ranges::find(kind_names, name.substr(0, colon));
  bool is_valid = kind != kind_names.end();
  if (is_valid && colon != std::string_view::npos) {
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + colon + 1, last, index_);
    is_valid = error == std::errc() && end == last && index_ >= 0;
  }
  require(is_valid, R"(device: expected a name such as "cpu", "cuda" or "cuda:1", but got "{}")",
          name);
  kind_ = static_cast<DeviceKind>(kind - kind_names.begin());
}

std::string to_string(Device device) {
  if (device == Device(DeviceKind::cpu)) return "cpu";
  return fmt::format("{}:{}", kind_names.at(static_cast<std::size_t>(device.kind())),
                     device.index());
}

std::vector<Device> devices() {
  std::vector<Device> present;
  for (const DeviceKind kind : built_kinds) {
    const int found = family_of(kind).found;
    for (int index = 0; index < found; ++index) present.emplace_back(kind, index);
  }
  return present;
}

std::vector<Absence> absent_devices() {
  std::vector<Absence> absent;
  for (const DeviceKind kind : built_kinds) {
    const Family& family = family_of(kind);
    if (family.found == 0) absent.push_back({kind, family.reason});
  }
  return absent;
}

DeviceInfo describe(Device device) { return Context::of(device).backend().describe(); }

std::optional<Device> runtime::chosen_default_device() {
  const Context* chosen = default_context.load();
  return chosen != nullptr ? std::optional(chosen->device()) : std::nullopt;
}

Device default_device() {
  if (const std::optional<Device> chosen = runtime::chosen_default_device()) return *chosen;
  static const Device best = best_device();
  return best;
}

void set_default_device(Device device) { default_context = &Context::of(device); }

Stats stats(Device device) {
  Context& context = Context::of(device);
  const runtime::Allocator::Usage usage = context.allocator().usage();
  Stats snapshot = context.counters();
  snapshot.bytes_in_use = usage.in_use;
  snapshot.peak_bytes = usage.peak;
  return snapshot;
}

void reset_peak_bytes(Device device) { Context::of(device).allocator().reset_peak(); }

void release_cached_memory(Device device) {
  if (device.kind() == DeviceKind::cpu) runtime::drop_derived();
  Context::of(device).allocator().release_cached();
}

std::int64_t reserved_bytes(Device device) {
  return Context::of(device).allocator().usage().reserved;
}

void set_memory_limit(std::optional<std::int64_t> bytes, Device device) {
  require(bytes.value_or(0) >= 0, "set_memory_limit: expected zero or more bytes, but got {}",
          bytes.value_or(0));
  if (bytes && device.kind() == DeviceKind::cpu) runtime::drop_derived();
  Context::of(device).allocator().set_limit(bytes);
}

std::optional<std::int64_t> memory_limit(Device device) {
  return Context::of(device).allocator().limit();
}

}  // namespace tenslet
