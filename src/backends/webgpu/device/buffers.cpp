#include "backends/webgpu/device/buffers.hpp"

#include <algorithm>

#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

/// A new bind group doubles the cost of a dispatch, so they are kept. A model's steady state needs
/// a few thousand. Past this many, all are dropped, and those still wanted come back.
constexpr std::size_t max_cached_groups = 16'384;

}  // namespace

std::uintptr_t Buffers::allocate(std::int64_t bytes) {
  Owned<WGPUBuffer> buffer = gpu_.make_buffer(
      bytes, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst);
  allocations_.emplace(++last_number_, Allocation{std::move(buffer), bytes});
  return last_number_;
}

void Buffers::release(std::uintptr_t allocation) {
  std::erase_if(groups_, [&](const auto& entry) {
    return std::ranges::count(entry.first.second, allocation, &BufferRange::allocation) > 0;
  });
  // Recordings may still hold it through their bind groups, but must not hold its memory.
  if (const auto node = allocations_.extract(allocation)) {
    gpu_.wgpu().destroy_buffer(node.mapped().buffer.get());
  }
}

WGPUBuffer Buffers::buffer_of(const BufferRange& range) const {
  const auto found = allocations_.find(range.allocation);
  require<DeviceError>(found != allocations_.end() && range.offset >= 0 && range.bytes > 0 &&
                           range.offset + range.bytes <= found->second.bytes,
                       "webgpu: {} bytes at {} are not within any buffer", range.bytes,
                       range.offset);
  return found->second.buffer.get();
}

BindGroup Buffers::bind(WGPUBindGroupLayout layout, std::vector<BufferRange> ranges) {
  std::pair key(layout, std::move(ranges));
  if (const auto found = groups_.find(key); found != groups_.end()) return found->second;

  std::vector<WGPUBindGroupEntry> entries{{.buffer = parameters_, .size = max_parameter_bytes}};
  for (const BufferRange& range : key.second) {
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                       .buffer = buffer_of(range),
                       .offset = static_cast<std::uint64_t>(range.offset),
                       .size = static_cast<std::uint64_t>(range.bytes)});
  }
  const WGPUBindGroupDescriptor descriptor{
      .layout = layout, .entryCount = entries.size(), .entries = entries.data()};
  BindGroup group(gpu_.wgpu().create_group(gpu_.device(), &descriptor),
                  Releaser(gpu_.wgpu().release_group));
  try {
    gpu_.check("binding buffers");
  } catch (const DeviceError& error) {
    // wgpu gives up a device that has no room for a bind group, but reports no loss.
    gpu_.lose(error.what());
    throw;
  }
  if (groups_.size() >= max_cached_groups) groups_.clear();
  groups_.emplace(std::move(key), group);
  return group;
}

}  // namespace tenslet::webgpu
