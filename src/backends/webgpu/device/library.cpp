#include "backends/webgpu/device/library.hpp"

#include <dlfcn.h>
#include <wgpu.h>

#include <cstdlib>

#include "backends/webgpu/device/vulkan_guard.hpp"
#include "backends/webgpu/device/vulkan_hooks.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

/// Other versions lay out their structures differently.
constexpr std::uint32_t wanted_version = 27;

void* open_first(std::span<const std::string> places, std::string& path) {
  std::string reason = "there is nowhere to look";
  for (const std::string& place : places) {
    void* handle = dlopen(place.c_str(), RTLD_LAZY | RTLD_LOCAL);
    path = place;
    if (handle != nullptr) return handle;
    reason = dlerror();
  }
  fail<DeviceError>("wgpu-native {} was not found (TENSLET_WGPU can name it): {}", wanted_version,
                    reason);
}

/// Mesa adds a layer that asks the display server which GPU to list first. Where there is no
/// runtime folder, as in containers, it prints an error, and only the environment can turn it off.
class WithoutDisplayLayer {
 public:
  WithoutDisplayLayer() {
    if (is_needed_) setenv(name, "1", 0);
  }
  WithoutDisplayLayer(const WithoutDisplayLayer&) = delete;
  WithoutDisplayLayer& operator=(const WithoutDisplayLayer&) = delete;
  ~WithoutDisplayLayer() {
    if (is_needed_) unsetenv(name);
  }

 private:
  static constexpr const char* name = "NODEVICE_SELECT";
  bool is_needed_ = std::getenv("XDG_RUNTIME_DIR") == nullptr && std::getenv(name) == nullptr;
};

}  // namespace

struct Library::Extensions {
  decltype(&wgpuGetVersion) get_version;
  WGPUProcCreateInstance create_instance;
  WGPUProcInstanceRelease release_instance;
  decltype(&wgpuInstanceEnumerateAdapters) enumerate_adapters;
  WGPUProcAdapterRelease release_adapter;
  decltype(&wgpuQueueSubmitForIndex) submit;
  decltype(&wgpuDevicePoll) poll;
  decltype(&wgpuQueueGetTimestampPeriod) get_timestamp_period;
};

std::string_view view_of(WGPUStringView text) {
  if (text.data == nullptr) return {};
  return text.length == WGPU_STRLEN ? text.data : std::string_view(text.data, text.length);
}

Library::Library(std::span<const std::string> places)
    : handle_(open_first(places, path_)),
      extensions_(std::make_shared<Extensions>(
          Extensions{find("wgpuGetVersion"), find("wgpuCreateInstance"),
                     find("wgpuInstanceRelease"), find("wgpuInstanceEnumerateAdapters"),
                     find("wgpuAdapterRelease"), find("wgpuQueueSubmitForIndex"),
                     find("wgpuDevicePoll"), find("wgpuQueueGetTimestampPeriod")})) {
  const std::uint32_t version = extensions_->get_version() >> 24;
  // A distribution's build may not know its version. Then the functions tell: the timestamp period
  // came with this one, and push constants are renamed in the next.
  if (version == 0) find("wgpuComputePassEncoderSetPushConstants");
  require<DeviceError>(version == 0 || version == wanted_version,
                       "{} is wgpu-native {}, but Tenslet needs {}", path_, version,
                       wanted_version);
}

Library::Symbol Library::find(const char* name) const {
  void* address = dlsym(handle_, name);
  require<DeviceError>(address != nullptr, "{} is not wgpu-native {}: it has no function {}", path_,
                       wanted_version, name);
  return {address};
}

Owned<WGPUInstance> Library::create_instance() const {
  const WGPUInstanceExtras extras{
      .chain = {.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras)},
      .backends = WGPUInstanceBackend_Vulkan | WGPUInstanceBackend_Metal | WGPUInstanceBackend_DX12,
      .flags = WGPUInstanceFlag_DiscardHalLabels};
  const WGPUInstanceDescriptor descriptor{.nextInChain = &extras.chain};
  const WithoutDisplayLayer quiet;
  const VulkanGuard guard(handle_);
  Owned<WGPUInstance> instance(extensions_->create_instance(&descriptor),
                               extensions_->release_instance);
  require<DeviceError>(instance != nullptr, "wgpu-native could not start");
  return instance;
}

std::vector<Owned<WGPUAdapter>> Library::adapters_of(WGPUInstance instance) const {
  // It takes no capacity, and asking for the count first would start every driver twice.
  constexpr std::size_t far_more_than_any_machine_has = 1024;
  std::vector<WGPUAdapter> found(far_more_than_any_machine_has);
  found.resize(extensions_->enumerate_adapters(instance, nullptr, found.data()));
  const VulkanFailure failure = take_vulkan_failure();
  std::vector<Owned<WGPUAdapter>> adapters;
  adapters.reserve(found.size());
  for (WGPUAdapter adapter : found) adapters.emplace_back(adapter, extensions_->release_adapter);
  if (failure.function != nullptr) {
    fail<DeviceError>("{} failed with Vulkan's error {}", failure.function, failure.result);
  }
  return adapters;
}

WGPUFeatureName Library::subgroups_feature() {
  return static_cast<WGPUFeatureName>(WGPUNativeFeature_Subgroup);
}

std::uint64_t Library::submit(WGPUQueue queue, std::span<const WGPUCommandBuffer> commands) const {
  return extensions_->submit(queue, commands.size(), commands.data());
}

void Library::poll(WGPUDevice device, const std::uint64_t* submission) const {
  extensions_->poll(device, submission != nullptr, submission);
}

double Library::seconds_per_tick(WGPUQueue queue) const {
  return 1e-9 * extensions_->get_timestamp_period(queue);
}

}  // namespace tenslet::webgpu
