#include "backends/webgpu/device/gpu.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "backends/webgpu/device/vulkan_guard.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

/// The first error since the last check. It has no destructor, so static objects can use it at
/// exit.
thread_local constinit std::array<char, 2048> pending_error{};

void note_error(const WGPUDevice* /*device*/, WGPUErrorType /*type*/, WGPUStringView message,
                void* /*first*/, void* /*second*/) {
  if (pending_error.front() != '\0') return;
  const std::string text = "wgpu says: " + to_string(message);
  pending_error[text.copy(pending_error.data(), pending_error.size() - 1)] = '\0';
}

std::string take_error() {
  std::string text = pending_error.data();
  pending_error.front() = '\0';
  return text;
}

void note_loss(const WGPUDevice* /*device*/, WGPUDeviceLostReason /*reason*/,
               WGPUStringView message, void* gpu, void* /*second*/) {
  static_cast<Gpu*>(gpu)->lose("wgpu says: " + to_string(message));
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
  *static_cast<Answer*>(answer) = {device, to_string(message)};
}

}  // namespace

Gpu::Gpu(Adapter adapter)
    : adapter_(std::move(adapter)),
      device_(request_device()),
      queue_(wgpu().get_queue(device()), wgpu().release_queue) {}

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
  require<DeviceError>(answer.device != nullptr, "webgpu: {} could not be opened: {}",
                       adapter_.info.name, answer.refusal);
  return {answer.device, wgpu().release_device};
}

void Gpu::check(std::string_view activity) const {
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
  check_driver();
  return submission;
}

void Gpu::poll(const std::uint64_t* submission) {
  wgpu().poll(device(), submission);
  check_driver();
}

void Gpu::check_driver() {
  if (const std::optional<std::string> failure = take_vulkan_failure()) lose(*failure);
  check_not_lost();
}

void Gpu::lose(const std::string& reason) {
  const std::lock_guard lock(loss_mutex_);
  if (loss_.empty()) loss_ = reason;
}

Owned<WGPUBuffer> Gpu::make_buffer(std::int64_t bytes, WGPUBufferUsage usage) const {
  const WGPUBufferDescriptor descriptor{.usage = usage, .size = static_cast<std::uint64_t>(bytes)};
  Owned<WGPUBuffer> buffer(wgpu().create_buffer(device(), &descriptor), wgpu().release_buffer);
  // A want of memory is reported as a validation error.
  const std::string error = take_error();
  check_not_lost();
  require<OutOfMemoryError>(error.empty(), "out of memory: {} has no room for {} more bytes: {}",
                            adapter_.info.name, bytes, error);
  return buffer;
}

void Gpu::check_not_lost() const {
  const std::lock_guard lock(loss_mutex_);
  require<DeviceError>(loss_.empty(), "webgpu: {} is lost: {}", adapter_.info.name, loss_);
}

}  // namespace tenslet::webgpu
