// The planners of ir/windows.hpp.
#pragma once

#include "backends/webgpu/plan/planning.hpp"

namespace tenslet::webgpu {

void add_steps(const ir::Conv& conv, const Planning& planning);
void add_steps(const ir::ConvInputGradient& gradient, const Planning& planning);
void add_steps(const ir::ConvWeightGradient& gradient, const Planning& planning);
void add_steps(const ir::Pool& pool, const Planning& planning);
void add_steps(const ir::PoolGradient& gradient, const Planning& planning);

}  // namespace tenslet::webgpu
