#include "backends/webgpu/device/adapter.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

/// Shaders count elements, which may be bytes, in 32 bits with room to spare.
constexpr std::uint64_t max_binding_bytes = std::uint64_t{1} << 31;
constexpr std::uint64_t max_buffer_bytes = std::uint64_t{1} << 40;
/// Only ForEach has a use for so many.
constexpr std::uint32_t max_storage_buffers = 256;

// WebGPU tells nothing of a GPU's size. Guessing high costs a small one little: some more, smaller
// workgroups on small problems.
constexpr int discrete_units = 128;
constexpr int integrated_units = 16;
constexpr int software_units = 4;

bool meets_the_standard(const WGPULimits& limits) {
  const Target least;
  return std::cmp_greater_equal(limits.maxBufferSize, least.buffer_bytes) &&
         std::cmp_greater_equal(limits.maxStorageBufferBindingSize, least.binding_bytes) &&
         std::cmp_greater_equal(limits.maxStorageBuffersPerShaderStage, least.storage_buffers) &&
         std::cmp_greater_equal(limits.maxComputeWorkgroupStorageSize, least.workgroup_bytes) &&
         std::cmp_greater_equal(limits.maxComputeInvocationsPerWorkgroup, max_threads);
}

void take_all_it_offers(Adapter& adapter, const WGPULimits& limits) {
  const auto has = [&](WGPUFeatureName feature) {
    return adapter.library->has_feature(adapter.handle.get(), feature) != 0;
  };
  const auto whole_blocks = [](std::uint64_t bytes, std::uint64_t most) {
    return static_cast<std::int64_t>(std::min(bytes, most)) / binding_alignment * binding_alignment;
  };
  Target& target = adapter.target;
  target.buffer_bytes = whole_blocks(limits.maxBufferSize, max_buffer_bytes);
  target.binding_bytes = whole_blocks(limits.maxStorageBufferBindingSize, max_binding_bytes);
  target.storage_buffers =
      static_cast<int>(std::min(limits.maxStorageBuffersPerShaderStage, max_storage_buffers));
  target.workgroup_bytes = static_cast<int>(limits.maxComputeWorkgroupStorageSize);
  target.has_subgroups = has(Library::subgroups_feature());
  target.has_f16 = has(WGPUFeatureName_ShaderF16);
  adapter.has_timestamps = has(WGPUFeatureName_TimestampQuery);
}

/// "Vulkan with subgroups and f16".
std::string architecture_of(WGPUBackendType type, const Target& target) {
  std::string text = type == WGPUBackendType_Metal   ? "Metal"
                     : type == WGPUBackendType_D3D12 ? "Direct3D 12"
                                                     : "Vulkan";
  if (target.has_subgroups) text += " with subgroups";
  if (target.has_f16) text += target.has_subgroups ? " and f16" : " with f16";
  return text;
}

/// Gives nothing for an adapter that falls short of the standard's limits.
std::optional<Adapter> examine(Adapter adapter, const Configuration& configuration) {
  const Library& library = *adapter.library;
  WGPULimits limits{};
  WGPUAdapterInfo info{};
  if (library.get_limits(adapter.handle.get(), &limits) != WGPUStatus_Success ||
      !meets_the_standard(limits) ||
      library.get_adapter_info(adapter.handle.get(), &info) != WGPUStatus_Success) {
    return std::nullopt;
  }
  if (!configuration.is_baseline) take_all_it_offers(adapter, limits);
  Target& target = adapter.target;
  target.is_software = info.adapterType == WGPUAdapterType_CPU;
  target.compute_units = target.is_software                                ? software_units
                         : info.adapterType == WGPUAdapterType_DiscreteGPU ? discrete_units
                                                                           : integrated_units;
  adapter.info = {.name = std::string(view_of(info.device)),
                  .architecture = architecture_of(info.backendType, target),
                  .shared_bytes = target.workgroup_bytes,
                  .is_software = target.is_software};
  library.free_adapter_info(info);
  return adapter;
}

}  // namespace

std::vector<Adapter> find_adapters(const Configuration& configuration) {
  const auto library = std::make_shared<const Library>(configuration.libraries);
  std::vector<Owned<WGPUAdapter>> handles = library->adapters_of(library->create_instance().get());
  require<DeviceError>(!handles.empty(),
                       "wgpu-native finds no adapter: it needs the Vulkan loader (libvulkan1) and "
                       "a Vulkan driver (such as mesa-vulkan-drivers)");
  std::vector<Adapter> adapters;
  for (Owned<WGPUAdapter>& handle : handles) {
    std::optional<Adapter> adapter = examine({library, std::move(handle)}, configuration);
    if (adapter) adapters.push_back(std::move(*adapter));
  }
  require<DeviceError>(!adapters.empty(), "no adapter here meets WebGPU's default limits");
  std::ranges::stable_sort(adapters, std::greater(),
                           [](const Adapter& adapter) { return adapter.target.compute_units; });
  return adapters;
}

}  // namespace tenslet::webgpu
