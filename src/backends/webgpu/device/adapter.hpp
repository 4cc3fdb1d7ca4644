#pragma once

#include <memory>
#include <vector>

#include <tenslet/device.hpp>

#include "backends/webgpu/configuration.hpp"
#include "backends/webgpu/device/library.hpp"
#include "backends/webgpu/plan/target.hpp"

namespace tenslet::webgpu {

/// A GPU that has been found, but not yet claimed.
struct Adapter {
  std::shared_ptr<const Library> library;
  std::shared_ptr<WGPUAdapterImpl> handle;
  DeviceInfo info;
  /// The limits and features that its device will be asked for.
  Target target;
  bool has_timestamps = false;
};

/// Discrete ones first, and software last. Throws DeviceError, with the reason, if there is none.
std::vector<Adapter> find_adapters(const Configuration& configuration);

}  // namespace tenslet::webgpu
