// Printing the generated parts of a kernel.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "backends/cuda/plan/plan.hpp"

namespace tenslet::cuda {

/// The device type of kernels/common.cuh that stores `dtype`: "float", "f16", "bf16".
std::string_view type_name(DType dtype);

/// Prints `expr` as a struct that needs kernels/math.cuh:
///
///     struct NAME {
///       using Input = ...;   // Word, or WideWord if any is an i64
///       using Output = ...;  // Likewise
///       static constexpr int scalar_count = ...;
///       TS_DEVICE static void apply(const Input* inputs, const Word* scalars, i64 position,
///                                   Output* outputs);
///     };
///
/// `outputs` are the views that receive the results. Where a function's value only becomes a half,
/// a faster form of it is printed, whose error is far below that half's rounding.
std::string print_expr(std::string_view name, const ir::Expr& expr, std::span<const View> outputs);

}  // namespace tenslet::cuda
