// The scaffolding that CUDA's and WebGPU's planners share. Each back end brings its own `Target`,
// `Step` and `Plan`, and an overload of `add_steps(primitive, planning)` for each primitive.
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

/// The base of a back end's `Plan`, which hands out scratch memory by raising its
/// `workspace_bytes`. It has no members, so that a plan stays an aggregate with designated
/// initialisers.
template <class Plan>
struct ScratchAllocator {
  /// Reserves scratch memory, as aligned as an allocation is.
  Place reserve(std::int64_t bytes) {
    std::int64_t& used = static_cast<Plan&>(*this).workspace_bytes;
    const Place place{.kind = Place::Kind::workspace, .offset = used};
    used += round_up(bytes, runtime::block_alignment);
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
template <class Target, class Plan>
struct Planning {
  const Target& target;
  Plan& plan;
  std::span<const View> inputs;
  std::span<const View> outputs;

  /// For adding another primitive's steps to the same plan.
  Planning with(std::span<const View> other_inputs, std::span<const View> other_outputs) const {
    return {target, plan, other_inputs, other_outputs};
  }
};

/// Appends a problem's steps to `plan`. Throws UnsupportedError if the back end has no planner for
/// its primitive.
template <class Target, class Plan>
void plan_problem(const ir::Problem& problem, const Target& target, Plan& plan) {
  const std::vector<View> views = views_of(problem);
  const Planning<Target, Plan> planning{target, plan, std::span(views).first(problem.inputs.size()),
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
