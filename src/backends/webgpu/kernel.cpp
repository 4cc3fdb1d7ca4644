#include "backends/webgpu/kernel.hpp"

namespace tenslet::webgpu {

Kernel::Kernel(Plan plan, const Target& target, Pipelines& pipelines,
               std::function<void()> count_compile)
    : plan_(std::move(plan)),
      pipelines_(pipelines),
      count_compile_(std::move(count_compile)),
      variants_(plan_.steps.size()) {
  name = plan_.name.empty() ? plan_.steps.front().name() : plan_.name;
  workspace_bytes = plan_.workspace_bytes;
  launches = static_cast<int>(plan_.steps.size());
  for (std::size_t at = 0; at < plan_.steps.size(); ++at) {
    const Step& step = plan_.steps[at];
    // With more operands than bindings, it may yet run on operands that share them.
    const BindingLayout binding_layout = usual_binding_layout(step);
    if (std::ssize(binding_layout.are_writable) <= target.storage_buffers)
      pipeline_for(at, binding_layout);
  }
}

std::vector<Kernel::Stage> Kernel::stages(const runtime::Launch& launch) const {
  std::vector<Stage> made;
  made.reserve(plan_.steps.size());
  for (const Step& step : plan_.steps) {
    Bindings bindings = bind_operands(step, launch, launch.fault.allocation);
    const Pipeline pipeline = pipeline_for(made.size(), bindings.binding_layout);
    made.push_back({&step, pipeline, std::move(bindings)});
  }
  return made;
}

void Kernel::prepare_variant(const runtime::Launch& launch) const {
  for (std::size_t at = 0; at < plan_.steps.size(); ++at) {
    pipeline_for(at, bind_operands(plan_.steps[at], launch, 0).binding_layout);
  }
}

Pipeline Kernel::pipeline_for(std::size_t step, const BindingLayout& binding_layout) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [known, pipeline] : variants_[step]) {
    if (known == binding_layout) return pipeline;
  }
  const auto [pipeline, is_new] = pipelines_.find(plan_.steps[step], binding_layout);
  if (is_new) count_compile_();
  variants_[step].emplace_back(binding_layout, pipeline);
  return pipeline;
}

}  // namespace tenslet::webgpu
