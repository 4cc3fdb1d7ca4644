// The scaffolding that CUDA's and WebGPU's planners share. Each back end brings its own `Target`
// and `Step`, and an overload of `add_steps(primitive, planning)` for each primitive that it runs.
#pragma once

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "backends/common/view.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "runtime/backend.hpp"

namespace tenslet::common {

/// The launches that solve a problem, and the scratch memory that they share.
template <class Step>
struct Plan {
  std::vector<Step> steps;
  std::int64_t workspace_bytes = 0;

  /// Reserves scratch memory, as aligned as an allocation is.
  Place reserve(std::int64_t bytes) {
    const Place place{.kind = Place::Kind::workspace, .offset = workspace_bytes};
    workspace_bytes += round_up(bytes, runtime::block_alignment);
    return place;
  }

  /// Reserves scratch memory for a view with these strides.
  View scratch(DType dtype, const Shape& shape, const Strides& strides) {
    const ir::Operand layout{.dtype = dtype, .shape = shape, .strides = strides};
    return {layout, reserve(layout.extent_bytes())};
  }

  /// The same for a row-major view.
  View scratch(DType dtype, const Shape& shape) {
    return scratch(dtype, shape, contiguous_strides(shape));
  }
};

/// A primitive's operands, with the target and the plan under construction.
template <class Target, class BackendPlan>
struct Planning {
  const Target& target;
  BackendPlan& plan;
  std::span<const View> inputs;
  std::span<const View> outputs;

  /// For adding another primitive's steps to the same plan.
  Planning with(std::span<const View> other_inputs, std::span<const View> other_outputs) const {
    return {target, plan, other_inputs, other_outputs};
  }
};

/// Appends a problem's steps to `plan`. Throws UnsupportedError if the back end has no planner for
/// its primitive.
template <class Target, class BackendPlan>
void plan_problem(const ir::Problem& problem, const Target& target, BackendPlan& plan) {
  const std::vector<View> views = views_of(problem);
  const Planning<Target, BackendPlan> planning{target, plan,
                                               std::span(views).first(problem.inputs.size()),
                                               std::span(views).last(problem.outputs.size())};
  std::visit(
      [&](const auto& primitive) {
        if constexpr (requires { add_steps(primitive, planning); }) {
          add_steps(primitive, planning);
        } else {
          fail<UnsupportedError>("no kernel of this back end runs this operation");
        }
      },
      problem.primitive);
}

}  // namespace tenslet::common
