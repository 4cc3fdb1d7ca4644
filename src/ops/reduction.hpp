#pragma once

#include <span>
#include <string_view>

#include <tenslet/ops.hpp>

#include "ir/primitive.hpp"

namespace tenslet::ops {

/// The axes that `axes` names in a tensor of this shape, counted from the first and in order.
Dims reduced_axes(std::string_view operation, const Axes& axes, const Shape& shape);

/// Reduces an expression of `inputs`, which have one shape and which it permutes. There is no
/// gradient. MapBuilder::reduce is the easy way to call it.
Tensor reduce_expression(std::string_view name, ir::Reduce::Kind kind, ir::Expr expression,
                         std::span<Tensor> inputs, std::span<const ir::Word> scalars,
                         const Axes& axes, bool keepdims, DType dtype);

/// max(abs(x), axes, true) in one pass, and without a gradient. Its errors name `operation`.
Tensor largest_magnitude(std::string_view operation, const Tensor& x, const Axes& axes);

}  // namespace tenslet::ops
