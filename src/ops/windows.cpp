#include "ops/windows.hpp"

#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"

namespace tenslet::ops {
namespace {

constexpr std::int64_t position_limit = std::int64_t{1} << 30;

std::array<int, 2> checked(std::string_view operation, std::string_view argument, Size2d values,
                           int least) {
  for (const std::int64_t value : {values.height, values.width}) {
    require(value >= least && value < position_limit,
            "{}: {} must be at least {} and under 2^30, but is {}", operation, argument, least,
            value);
  }
  return {static_cast<int>(values.height), static_cast<int>(values.width)};
}

}  // namespace

void require_image(std::string_view operation, const Tensor& x) {
  require_float(operation, "x", x.dtype());
  require(x.rank() == 4, "{}: expected x [batch, channels, height, width], but got {}", operation,
          x.shape());
}

ir::Window checked_window(std::string_view operation, const Sliding& sliding) {
  checked(operation, "the window's size", sliding.size, 1);
  return {.stride = checked(operation, "stride", sliding.stride, 1),
          .padding = checked(operation, "padding", sliding.padding, 0),
          .dilation = checked(operation, "dilation", sliding.dilation, 1)};
}

Size2d count_windows(std::string_view operation, Size2d image, const Sliding& sliding) {
  const auto along = [&](std::int64_t Size2d::*axis) {
    const std::int64_t length = image.*axis;
    const std::int64_t stride = sliding.stride.*axis;
    const std::int64_t padding = sliding.padding.*axis;
    require(length < position_limit - 2 * padding,
            "{}: an axis with its padding must be under 2^30, but {} is padded by {}", operation,
            length, padding);
    const std::int64_t reach = (sliding.size.*axis - 1) * sliding.dilation.*axis + 1;
    const std::int64_t room = length + 2 * padding - reach;
    require(room > (sliding.ceil_mode ? -stride : -1) && reach < position_limit,
            "{}: a window that spans {} does not fit an axis of {}, padded by {}", operation, reach,
            length, padding);
    if (!sliding.ceil_mode) return room / stride + 1;
    // No window starts in the padding after the image.
    return std::min(ceil_div(room, stride) + 1, ceil_div(length + padding, stride));
  };
  return {along(&Size2d::height), along(&Size2d::width)};
}

}  // namespace tenslet::ops
