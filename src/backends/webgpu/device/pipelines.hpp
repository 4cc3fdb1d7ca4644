// The pipelines of one device. Each is built once, and different ones at the same time.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backends/webgpu/device/gpu.hpp"
#include "backends/webgpu/plan/bindings.hpp"

namespace tenslet::webgpu {

/// Both live as long as the device.
struct Pipeline {
  WGPUComputePipeline handle = nullptr;
  WGPUBindGroupLayout layout = nullptr;
};

class Pipelines {
 public:
  /// Each shader's text is written to `dump_folder`, unless that is empty.
  Pipelines(const Gpu& gpu, std::filesystem::path dump_folder)
      : gpu_(gpu), dump_folder_(std::move(dump_folder)) {}

  struct Found {
    Pipeline pipeline;
    bool is_new = false;
  };

  /// Throws UnsupportedError if the binding layout has more bindings than the device allows.
  Found find(const Step& step, const BindingLayout& binding_layout);

 private:
  struct Slot {
    std::mutex mutex;
    std::optional<Owned<WGPUComputePipeline>> pipeline;
  };

  WGPUBindGroupLayout layout_for(const std::vector<bool>& are_writable);
  Owned<WGPUComputePipeline> build(const std::string& name, const std::string& source,
                                   WGPUBindGroupLayout group_layout) const;

  const Gpu& gpu_;
  std::filesystem::path dump_folder_;
  std::mutex mutex_;
  /// Shared between pipelines, so that their bind groups are too.
  std::map<std::vector<bool>, Owned<WGPUBindGroupLayout>> layouts_;
  /// By the constants, so that a shader that is here already is not even rendered.
  std::map<Constants, Slot> slots_;
};

}  // namespace tenslet::webgpu
