// Convolution and pooling in plain float64, with the bounds of ops.hpp.
#pragma once

#include <vector>

#include <tenslet/convolution.hpp>

#include "cases/reference/ops.hpp"

namespace tenslet::reference {

Array conv2d(const Array& x, const Array& weight, const std::optional<Array>& bias = {},
             const Conv2dOptions& options = {});
/// The gradients of x and of the weight.
std::vector<Array> conv2d_gradients(const Array& x, const Array& weight, const Array& gradient,
                                    const Conv2dOptions& options);

/// The result and, if the result's gradient is given, x's. A maximum is of exact values only.
std::vector<Array> max_pool2d(const Array& x, Size2d size, const MaxPoolOptions& options,
                              const std::optional<Array>& gradient);
std::vector<Array> avg_pool2d(const Array& x, Size2d size, const AvgPoolOptions& options,
                              const std::optional<Array>& gradient);

/// Of a convolution's or a pooling's result, along one axis.
std::int64_t window_count(std::int64_t length, std::int64_t taps, std::int64_t stride,
                          std::int64_t padding, std::int64_t dilation, bool ceil_mode = false);

}  // namespace tenslet::reference
