#include "backends/webgpu/device/gpu.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "backends/webgpu/device/vulkan_hooks.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

/// Cuts the text short if need be.
template <class... Arguments>
void write(Gpu::Message& message, fmt::format_string<Arguments...> format,
           Arguments&&... arguments) {
  *fmt::format_to_n(message.data(), message.size() - 1, format,
                    std::forward<Arguments>(arguments)...)
       .out = '\0';
}

/// The first error since the last check. It has no destructor, so static objects can use it at
/// exit.
thread_local constinit Gpu::Message pending_error{};

void note_error(const WGPUDevice* /*device*/, WGPUErrorType /*type*/, WGPUStringView message,
                void* /*first*/, void* /*second*/) {
  if (pending_error.front() == '\0') write(pending_error, "wgpu says: {}", view_of(message));
}

std::string take_error() {
  if (pending_error.front() == '\0') return {};
  return std::exchange(pending_error, {}).data();
}

void note_loss(const WGPUDevice* /*device*/, WGPUDeviceLostReason /*reason*/,
               WGPUStringView message, void* gpu, void* /*second*/) {
  Gpu::Message reason;
  write(reason, "wgpu says: {}", view_of(message));
  static_cast<Gpu*>(gpu)->lose(reason.data());
}

/// What is not named here stays at the standard's default, so wgpu holds the shaders to that.
WGPULimits limits_for(const Target& target) {
  static_assert(WGPU_LIMIT_U32_UNDEFINED == ~0U && WGPU_LIMIT_U64_UNDEFINED == ~0ULL);
  WGPULimits limits;
  std::memset(&limits, 0xFF, sizeof(limits));
  limits.nextInChain = nullptr;
  limits.maxBufferSize = target.buffer_bytes;
  limits.maxStorageBufferBindingSize = target.binding_bytes;
  limits.maxStorageBuffersPerShaderStage = target.storage_buffers;
  limits.maxComputeWorkgroupStorageSize = target.workgroup_bytes;
  return limits;
}

struct Answer {
  WGPUDevice device = nullptr;
  std::string refusal;
};

void note_answer(WGPURequestDeviceStatus /*status*/, WGPUDevice device, WGPUStringView message,
                 void* answer, void* /*second*/) {
  *static_cast<Answer*>(answer) = {device, std::string(view_of(message))};
}

}  // namespace

Gpu::Gpu(Adapter adapter)
    : adapter_(std::move(adapter)),
      device_(request_device()),
      queue_(wgpu().get_queue(device()), wgpu().release_queue) {}

Gpu::~Gpu() {
  queue_.reset();
  device_.reset();
  // Otherwise the next device that this thread uses would be blamed.
  take_vulkan_failure();
}

Owned<WGPUDevice> Gpu::request_device() {
  check_reachable();
  std::vector<WGPUFeatureName> features;
  if (adapter_.target.has_subgroups) features.push_back(Library::subgroups_feature());
  if (adapter_.target.has_f16) features.push_back(WGPUFeatureName_ShaderF16);
  if (adapter_.has_timestamps) features.push_back(WGPUFeatureName_TimestampQuery);
  const WGPULimits limits = limits_for(adapter_.target);
  const WGPUDeviceDescriptor descriptor{
      .requiredFeatureCount = features.size(),
      .requiredFeatures = features.data(),
      .requiredLimits = &limits,
      .deviceLostCallbackInfo = {.mode = WGPUCallbackMode_AllowSpontaneous,
                                 .callback = note_loss,
                                 .userdata1 = this},
      .uncapturedErrorCallbackInfo = {.callback = note_error}};
  // wgpu-native answers before it returns.
  Answer answer;
  wgpu().request_device(
      adapter_.handle.get(), &descriptor,
      {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = note_answer, .userdata1 = &answer});
  Owned<WGPUDevice> device(answer.device, wgpu().release_device);
  // While the failure is not yet taken, the driver is not asked about what was never made.
  if (has_vulkan_failed()) device.reset();
  note_driver_failure();
  require<DeviceError>(device != nullptr, "webgpu: {} could not be opened: {}", adapter_.info.name,
                       loss_.front() != '\0' ? loss_.data() : answer.refusal);
  return device;
}

void Gpu::check(std::string_view activity) const {
  note_driver_failure();
  const std::string error = take_error();
  check_not_lost();
  require<DeviceError>(error.empty(), "webgpu: {} failed on {}: {}", activity, adapter_.info.name,
                       error);
}

void Gpu::check_reachable() const {
  require<DeviceError>(!have_drivers_ended,
                       "webgpu: the process is exiting, and the driver has shut down");
  require<DeviceError>(is_reachable(),
                       "webgpu: {} was found before this process was forked, and only the parent "
                       "can use it",
                       adapter_.info.name);
}

std::uint64_t Gpu::submit(std::span<const WGPUCommandBuffer> commands) {
  const std::uint64_t submission = wgpu().submit(queue(), commands);
  check_not_lost();
  return submission;
}

void Gpu::poll(const std::uint64_t* submission) {
  wgpu().poll(device(), submission);
  check_not_lost();
}

void Gpu::settle() {
  feign_vulkan_failure();
  wgpu().poll(device(), nullptr);
  take_vulkan_failure();
}

void Gpu::note_driver_failure() const {
  if (!has_vulkan_failed()) return;
  const auto [function, result] = take_vulkan_failure();
  Message reason;
  if (result == VulkanFailure::device_lost) {
    write(reason, "{} failed with VK_ERROR_DEVICE_LOST", function);
  } else {
    write(reason, "{} failed with Vulkan's error {}", function, result);
  }
  lose(reason.data());
}

void Gpu::lose(std::string_view reason) const {
  const std::lock_guard lock(loss_mutex_);
  if (loss_.front() == '\0') write(loss_, "{}", reason);
}

Owned<WGPUBuffer> Gpu::make_buffer(std::int64_t bytes, WGPUBufferUsage usage) const {
  const WGPUBufferDescriptor descriptor{.usage = usage, .size = static_cast<std::uint64_t>(bytes)};
  Owned<WGPUBuffer> buffer(wgpu().create_buffer(device(), &descriptor), wgpu().release_buffer);
  // A buffer that could not be given its memory harms nothing, if it is never used.
  const char* failed_call = take_vulkan_failure().function;
  // Any other want of memory is reported as a validation error.
  std::string error = take_error();
  if (failed_call != nullptr) error = fmt::format("{} failed", failed_call);
  check_not_lost();
  require<OutOfMemoryError>(error.empty(), "out of memory: {} has no room for {} more bytes: {}",
                            adapter_.info.name, bytes, error);
  return buffer;
}

void Gpu::check_not_lost() const {
  note_driver_failure();
  const std::lock_guard lock(loss_mutex_);
  require<DeviceError>(loss_.front() == '\0', "webgpu: {} is lost: {}", adapter_.info.name,
                       loss_.data());
}

}  // namespace tenslet::webgpu
