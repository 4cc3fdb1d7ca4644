#pragma once

#include <cstddef>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "backends/webgpu/device/pipelines.hpp"
#include "backends/webgpu/plan/plan.hpp"
#include "runtime/backend.hpp"
#include "runtime/variants.hpp"

namespace tenslet::webgpu {

/// A plan with its pipelines. Those for operands in buffers of their own are built at once, and any
/// others at the first launch that needs them.
class Kernel final : public runtime::Kernel, public runtime::HasVariants {
 public:
  /// `count_compile` is called for each pipeline that has to be built.
  Kernel(Plan plan, const Target& target, Pipelines& pipelines,
         std::function<void()> count_compile);

  struct Stage {
    const Step* step;
    Pipeline pipeline;
    Bindings bindings;
  };

  /// The steps, as they are for one launch.
  std::vector<Stage> stages(const runtime::Launch& launch) const;

  const std::vector<Step>& steps() const { return plan_.steps; }

  void prepare_variant(const runtime::Launch& launch) const override;

 private:
  Pipeline pipeline_for(std::size_t step, const BindingLayout& binding_layout) const;

  Plan plan_;
  Pipelines& pipelines_;
  std::function<void()> count_compile_;
  mutable std::mutex mutex_;
  /// For each step, the binding layouts that it has met.
  mutable std::vector<std::vector<std::pair<BindingLayout, Pipeline>>> variants_;
};

}  // namespace tenslet::webgpu
