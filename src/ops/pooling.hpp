// What the pools share with one another, and with `interpolate`.
#pragma once

#include <string_view>

#include <tenslet/tensor.hpp>

namespace tenslet::ops {

/// The int32 row-major position in the last `axes` axes of x. Its other axes have size one.
Tensor pixel_positions(std::string_view operation, const Tensor& x, int axes);

/// The position of each window's first maximum or last NaN, without the axes `taps`. `positions`
/// is negative on padding, and both it and `maxima` broadcast to the windows.
Tensor find_maxima(std::string_view operation, const Tensor& windows, const Tensor& positions,
                   const Tensor& maxima, const Dims& taps);

/// Over as many of x's last axes as `size` has.
Tensor adaptive_avg_pool(std::string_view operation, const Tensor& x, const Dims& size);

}  // namespace tenslet::ops
