// How a back end turns a convolution and its input gradient into products. A `View` is an Operand
// whose `place.offset` counts bytes from the operand that it was cut from.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "ir/operand.hpp"
#include "ir/windows.hpp"

namespace tenslet::ir {

/// An image as [groups, batch, height, width, channels of a group].
template <class View>
View grouped_image(View view, int groups) {
  const auto [shape, strides] = std::pair(view.shape, view.strides);
  view.shape = {groups, shape[0], shape[2], shape[3], shape[1] / groups};
  view.strides = {shape[1] / groups * strides[1], strides[0], strides[2], strides[3], strides[1]};
  return view;
}

/// Weights as [groups, rows, columns, filters of a group, channels of a group].
template <class View>
View grouped_weights(View view, int groups) {
  const auto [shape, strides] = std::pair(view.shape, view.strides);
  view.shape = {groups, shape[2], shape[3], shape[0] / groups, shape[1]};
  view.strides = {shape[0] / groups * strides[0], strides[2], strides[3], strides[0], strides[1]};
  return view;
}

/// Python's `[first::step]` along one axis.
template <class View>
void take_every(View& view, int axis, std::int64_t first, std::int64_t step) {
  const std::int64_t bytes =
      first * view.strides[axis] * static_cast<std::int64_t>(size_of(view.dtype));
  view.place.offset += bytes;
  view.alignment = static_cast<int>(std::gcd<std::int64_t>(view.alignment, bytes));
  view.shape[axis] = ceil_div(view.shape[axis] - first, step);
  view.strides[axis] *= step;
}

/// The pixels of x that lie a stride apart were all read by the same taps. So their gradient is a
/// convolution of stride one with those taps, backwards: its dilation is negative.
template <class View>
struct Phase {
  /// Grouped, and with filters and channels exchanged.
  View weights;
  /// These pixels of x's grouped gradient.
  View result;
  Window window{};

  /// Keeps the pixels from `first` on along one axis. Returns false if no tap read them.
  bool select(const Window& forward, int axis, int first) {
    const int stride = forward.stride[axis];
    const int common = std::gcd(stride, forward.dilation[axis]);
    take_every(result, 2 + axis, first, stride);
    const std::int64_t taps = std::min<std::int64_t>(weights.shape[1 + axis], stride);
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t reach = first + forward.padding[axis] - tap * forward.dilation[axis];
      if (reach % stride != 0) continue;
      take_every(weights, 1 + axis, tap, stride / common);
      window.padding[axis] = static_cast<int>(-reach / stride);
      window.dilation[axis] = -forward.dilation[axis] / common;
      return true;
    }
    return false;
  }
};

/// A ConvInputGradient as convolutions of the result's gradient.
template <class View>
struct Phases {
  Phases(const Filtering& filtering, const View& weights, const View& x_gradient) {
    Phase<View> whole{grouped_weights(weights, filtering.groups),
                      grouped_image(x_gradient, filtering.groups)};
    std::swap(whole.weights.shape[3], whole.weights.shape[4]);
    std::swap(whole.weights.strides[3], whole.weights.strides[4]);
    const Window& window = filtering.window;
    for (int y = 0; y < std::min<std::int64_t>(window.stride[0], x_gradient.shape[2]); ++y) {
      for (int x = 0; x < std::min<std::int64_t>(window.stride[1], x_gradient.shape[3]); ++x) {
        Phase<View> phase = whole;
        if (phase.select(window, 0, y) && phase.select(window, 1, x)) {
          list.push_back(phase);
        } else {
          has_gaps = true;
        }
      }
    }
  }

  std::vector<Phase<View>> list;
  /// Whether some pixels are in no phase. Their gradient is zero.
  bool has_gaps = false;
};

/// The body of a Map that writes zeros.
inline Expr zero_body() {
  Expr body;
  body.results = {body.constant(0.0F)};
  return body;
}

}  // namespace tenslet::ir
