#include "ops/windows.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include <tenslet/shaping.hpp>

#include "autograd/arithmetic.hpp"
#include "autograd/record.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::ops {
namespace {

void require_range(std::string_view operation, std::string_view argument, const Dims& values,
                   int least) {
  for (const std::int64_t value : values) {
    require(value >= least && value < position_limit,
            "{}: {} must be at least {} and under 2^30, but is {}", operation, argument, least,
            value);
  }
}

Tensor view_padded(const Windows& windows, const Tensor& padded) {
  const Sliding& sliding = windows.sliding;
  Shape shape = padded.shape();
  Strides strides = padded.strides();
  for (int axis = 0; axis < sliding.axes(); ++axis) {
    const int at = windows.first_axis + axis;
    const std::int64_t pixel = strides[at];
    shape[at] = windows.counts[axis];
    shape.push_back(sliding.size[axis]);
    // A step that is never taken may be so long that its stride would overflow.
    strides[at] = shape[at] > 1 ? pixel * sliding.stride[axis] : 0;
    strides.push_back(shape[-1] > 1 ? pixel * sliding.dilation[axis] : 0);
  }
  return padded.as_strided(shape, strides);
}

/// Windows overlap, but their taps within one stride do not, so such runs of taps add in turn.
void add_taps(const Sliding& sliding, int axis, const Tensor& sums, const Tensor& terms) {
  if (axis == sliding.axes()) {
    sums += terms;
    return;
  }
  const int taps = axis - sliding.axes();
  const std::int64_t run = ceil_div(sliding.stride[axis], sliding.dilation[axis]);
  for (std::int64_t first = 0; first < sliding.size[axis]; first += run) {
    add_taps(sliding, axis + 1, sums.slice(taps, first, first + run),
             terms.slice(taps, first, first + run));
  }
}

/// A float32 view, laid out like the windows' positions.
Tensor sum_taps(const Windows& windows, const Tensor& terms) {
  const Sliding& sliding = windows.sliding;
  Tensor first_tap = terms;
  for (int axis = 0; axis < sliding.axes(); ++axis) first_tap = first_tap.select(-1, 0);
  Shape shape = first_tap.shape();
  for (int axis = 0; axis < sliding.axes(); ++axis) {
    shape[windows.first_axis + axis] =
        sliding.padding[axis] + windows.image[axis] + windows.overhang(axis);
  }
  Tensor sums = empty_in_order(shape, memory_order({&first_tap, 1}), float32, terms.device());
  autograd::fill(sums, 0);
  if (terms.numel() > 0) add_taps(sliding, 0, view_padded(windows, sums), terms);
  for (int axis = 0; axis < sliding.axes(); ++axis) {
    const std::int64_t start = sliding.padding[axis];
    sums = sums.slice(windows.first_axis + axis, start, start + windows.image[axis]);
  }
  return sums;
}

}  // namespace

std::string_view axis_names(int axes) {
  constexpr std::array names{"length", "height, width", "depth, height, width"};
  return names.at(static_cast<std::size_t>(axes) - 1);
}

void require_image(std::string_view operation, const Tensor& x, int axes) {
  require_float(operation, "x", x.dtype());
  require(x.rank() == axes + 2 || x.rank() == axes + 1,
          "{}: expected x [batch, channels, {}], with or without the batch, but got {}", operation,
          axis_names(axes), x.shape());
}

void require_pixels(std::string_view operation, const Tensor& x, int axes) {
  require(std::ranges::count(spatial_shape(x, axes), 0) == 0, "{}: x {} has no pixels", operation,
          x.shape());
}

Sliding Sliding::select(std::initializer_list<int> chosen) const {
  Sliding result{.ceil_mode = ceil_mode};
  for (const int axis : chosen) {
    const bool is_unit = axis == unit_axis;
    result.size.push_back(is_unit ? 1 : size[axis]);
    result.stride.push_back(is_unit ? 1 : stride[axis]);
    result.padding.push_back(is_unit ? 0 : padding[axis]);
    result.dilation.push_back(is_unit ? 1 : dilation[axis]);
  }
  return result;
}

void require_window(std::string_view operation, const Sliding& sliding) {
  require_range(operation, "the window's size", sliding.size, 1);
  require_range(operation, "stride", sliding.stride, 1);
  require_range(operation, "padding", sliding.padding, 0);
  require_range(operation, "dilation", sliding.dilation, 1);
}

ir::Window window_of(const Sliding& sliding) {
  const auto narrow = [](const Dims& pair) {
    return std::array{static_cast<int>(pair[0]), static_cast<int>(pair[1])};
  };
  const Sliding plane = sliding.planar();
  return {narrow(plane.stride), narrow(plane.padding), narrow(plane.dilation)};
}

Shape count_windows(std::string_view operation, const Shape& image, const Sliding& sliding) {
  Shape counts;
  for (int axis = 0; axis < sliding.axes(); ++axis) {
    const std::int64_t length = image[axis];
    const std::int64_t stride = sliding.stride[axis];
    const std::int64_t padding = sliding.padding[axis];
    require(length < position_limit - 2 * padding,
            "{}: an axis with its padding must be under 2^30, but {} is padded by {}", operation,
            length, padding);
    const std::int64_t reach = sliding.reach(axis);
    const std::int64_t room = length + 2 * padding - reach;
    require(room > (sliding.ceil_mode ? -stride : -1) && reach < position_limit,
            "{}: a window that spans {} does not fit an axis of {}, padded by {}", operation, reach,
            length, padding);
    // No window starts in the padding after the image.
    counts.push_back(sliding.ceil_mode
                         ? std::min(ceil_div(room, stride) + 1, ceil_div(length + padding, stride))
                         : room / stride + 1);
  }
  return counts;
}

Dims same_padding(std::string_view operation, const Sliding& sliding) {
  require(sliding.stride == Dims::filled(sliding.axes(), 1) &&
              sliding.padding == Dims::filled(sliding.axes(), 0),
          "{}: \"same\" padding needs a stride of one and no other padding, but they are {} and {}",
          operation, sliding.stride, sliding.padding);
  Dims padding;
  for (int axis = 0; axis < sliding.axes(); ++axis) {
    padding.push_back((sliding.reach(axis) - 1) / 2);
  }
  return padding;
}

std::int64_t Windows::overhang(int axis) const {
  const std::int64_t end = sliding.span(axis, counts[axis]) + sliding.padding[axis];
  return std::max<std::int64_t>(end - image[axis], 0);
}

Tensor Windows::view(const Tensor& x, double fill) const {
  const NoGradScope no_grad;
  std::vector<std::int64_t> amounts;
  for (int axis = x.rank() - first_axis - 1; axis >= 0; --axis) {
    const bool is_spatial = axis < sliding.axes();
    amounts.push_back(is_spatial ? sliding.padding[axis] : 0);
    amounts.push_back(is_spatial ? overhang(axis) : 0);
  }
  const bool is_padded = std::ranges::max(amounts) > 0;
  return view_padded(*this, is_padded ? pad(x, amounts, {.value = fill}) : x.detach());
}

Tensor Windows::copy(std::string_view operation, const Tensor& x, const Dims& order,
                     const std::optional<Strides>& strides) const {
  const Tensor windows = view(x).permute(order);
  Tensor result =
      empty_strided(windows.shape(), strides.value_or(contiguous_strides(windows.shape())),
                    x.dtype(), x.device());
  result.copy_(windows);
  if (autograd::needs(x)) {
    autograd::record(operation, result, {x}, {}, [*this, order](autograd::Backward& backward) {
      backward.add(0, sum_taps(*this, backward.gradient().permute(inverse_order(order))));
    });
  }
  return result;
}

Tensor Windows::sum(std::string_view operation, const Tensor& windows) const {
  const Tensor sums = sum_taps(*this, windows.detach());
  Tensor result =
      empty_in_order(sums.shape(), memory_order({&sums, 1}), windows.dtype(), sums.device());
  result.copy_(sums);
  if (autograd::needs(windows)) {
    autograd::record(operation, result, {windows}, {}, [*this](autograd::Backward& backward) {
      backward.destination(0).copy_(view(backward.gradient()));
    });
  }
  return result;
}

}  // namespace tenslet::ops
