// The geometry that convolution, im2col and pooling share, and its checks.
#pragma once

#include <string_view>

#include <tenslet/convolution.hpp>

#include "ir/windows.hpp"

namespace tenslet::ops {

/// A window as a caller describes it.
struct Sliding {
  Size2d size;
  Size2d stride;
  Size2d padding;
  Size2d dilation;
  bool ceil_mode = false;
};

void require_image(std::string_view operation, const Tensor& x);

/// Throws if a number is out of range.
ir::Window checked_window(std::string_view operation, const Sliding& sliding);

/// How many positions a checked window takes in an image. Throws if it does not fit.
Size2d count_windows(std::string_view operation, Size2d image, const Sliding& sliding);

}  // namespace tenslet::ops
