#include "backends/webgpu/device/pipelines.hpp"

#include <fstream>

#include "base/check.hpp"

namespace tenslet::webgpu {

Pipelines::Found Pipelines::find(const Step& step, const BindingLayout& binding_layout) {
  const int limit = gpu_.adapter().target.storage_buffers;
  require<UnsupportedError>(
      std::ssize(binding_layout.are_writable) <= limit,
      "{}: it needs {} buffers at once, but this WebGPU device binds at most {}", step.name(),
      binding_layout.are_writable.size(), limit);
  // First, so that at exit another thread is held here and not thrown at.
  const runtime::DriverCall call;
  gpu_.check_reachable();
  std::unique_lock lock(mutex_);
  WGPUBindGroupLayout layout = layout_for(binding_layout.are_writable);
  auto& [constants, slot] = *slots_.try_emplace(constants_for(step, binding_layout)).first;
  lock.unlock();

  const std::lock_guard building(slot.mutex);
  const bool is_new = !slot.pipeline;
  if (is_new) slot.pipeline = build(step.name(), render("step.wgsl", constants), layout);
  return {{slot.pipeline->get(), layout}, is_new};
}

WGPUBindGroupLayout Pipelines::layout_for(const std::vector<bool>& are_writable) {
  if (const auto found = layouts_.find(are_writable); found != layouts_.end()) {
    return found->second.get();
  }
  std::vector<WGPUBindGroupLayoutEntry> entries{
      {.visibility = WGPUShaderStage_Compute,
       .buffer = {.type = WGPUBufferBindingType_Uniform, .hasDynamicOffset = true}}};
  for (const bool is_writable : are_writable) {
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                       .visibility = WGPUShaderStage_Compute,
                       .buffer = {.type = is_writable ? WGPUBufferBindingType_Storage
                                                      : WGPUBufferBindingType_ReadOnlyStorage}});
  }
  const WGPUBindGroupLayoutDescriptor descriptor{.entryCount = entries.size(),
                                                 .entries = entries.data()};
  Owned<WGPUBindGroupLayout> layout(gpu_.wgpu().create_group_layout(gpu_.device(), &descriptor),
                                    gpu_.wgpu().release_group_layout);
  gpu_.check("laying out a bind group");
  return layouts_.emplace(are_writable, std::move(layout)).first->second.get();
}

Owned<WGPUComputePipeline> Pipelines::build(const std::string& name, const std::string& source,
                                            WGPUBindGroupLayout group_layout) const {
  if (!dump_folder_.empty()) {
    const std::size_t hash = std::hash<std::string>()(source);
    std::ofstream(dump_folder_ / fmt::format("{}-{:016x}.wgsl", name, hash)) << source;
  }
  const Library& wgpu = gpu_.wgpu();
  const std::string activity = "compiling " + name;
  const WGPUShaderSourceWGSL code{.chain = {.sType = WGPUSType_ShaderSourceWGSL},
                                  .code = {source.data(), source.size()}};
  const WGPUShaderModuleDescriptor shader_descriptor{.nextInChain = &code.chain};
  const Owned<WGPUShaderModule> shader(wgpu.create_shader(gpu_.device(), &shader_descriptor),
                                       wgpu.release_shader);
  gpu_.check(activity);

  const WGPUPipelineLayoutDescriptor layout_descriptor{.bindGroupLayoutCount = 1,
                                                       .bindGroupLayouts = &group_layout};
  const Owned<WGPUPipelineLayout> layout(wgpu.create_layout(gpu_.device(), &layout_descriptor),
                                         wgpu.release_layout);
  const WGPUComputePipelineDescriptor descriptor{
      .layout = layout.get(),
      .compute = {.module = shader.get(), .entryPoint = {"main", WGPU_STRLEN}}};
  Owned<WGPUComputePipeline> pipeline(wgpu.create_pipeline(gpu_.device(), &descriptor),
                                      wgpu.release_pipeline);
  gpu_.check(activity);
  return pipeline;
}

}  // namespace tenslet::webgpu
