// From a problem to the dispatches that solve it. Planning is a pure function of the problem and
// the target: it needs no device.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/common/planning.hpp"
#include "backends/webgpu/plan/step.hpp"
#include "ir/primitive.hpp"

namespace tenslet::webgpu {

struct Plan : common::ScratchAllocator<Plan> {
  std::vector<Step> steps;
  std::int64_t workspace_bytes = 0;
  /// For dumps and profiles. Without one, the first step's serves.
  std::string name;
};

/// No step outgrows a binding, or `Target::max_dispatch_work`. Throws UnsupportedError, with the
/// size and the limit, if the problem cannot be cut to fit.
Plan make_plan(const ir::Problem& problem, const Target& target);

/// The veto on fusion.
bool supports(const ir::Problem& problem, const Target& target);

}  // namespace tenslet::webgpu
