// The buffers that hold tensors, and the bind groups that show them. One thread uses it at a time.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "backends/webgpu/device/gpu.hpp"
#include "backends/webgpu/plan/bindings.hpp"

namespace tenslet::webgpu {

using BindGroup = std::shared_ptr<WGPUBindGroupImpl>;

class Buffers {
 public:
  /// Every bind group shows `parameters` too.
  Buffers(const Gpu& gpu, WGPUBuffer parameters) : gpu_(gpu), parameters_(parameters) {}

  /// No number is ever given twice, so a recording that finds its addresses unchanged can trust its
  /// bind groups. Throws OutOfMemoryError.
  std::uintptr_t allocate(std::int64_t bytes);
  /// No work that uses it may still be waiting for its submit.
  void release(std::uintptr_t allocation);

  /// Throws DeviceError unless the range lies within a buffer.
  WGPUBuffer buffer_of(const BufferRange& range) const;

  BindGroup bind(WGPUBindGroupLayout layout, std::vector<BufferRange> ranges);

 private:
  struct Allocation {
    Owned<WGPUBuffer> buffer;
    std::int64_t bytes;
  };

  const Gpu& gpu_;
  WGPUBuffer parameters_;
  std::uintptr_t last_number_ = 0;
  std::unordered_map<std::uintptr_t, Allocation> allocations_;
  std::map<std::pair<WGPUBindGroupLayout, std::vector<BufferRange>>, BindGroup> groups_;
};

}  // namespace tenslet::webgpu
