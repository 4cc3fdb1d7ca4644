#pragma once

#include <string_view>

#include <tenslet/ops.hpp>

namespace tenslet::ops {

/// max(abs(x), axes, true) in one pass, and without a gradient. Its errors name `operation`.
Tensor largest_magnitude(std::string_view operation, const Tensor& x, const Axes& axes);

}  // namespace tenslet::ops
