#include "backends/cuda/plan/patches.hpp"

#include <cstdlib>

#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

/// How the windows lie along one axis.
struct Span {
  /// From a window's corner to its furthest tap, and to its first.
  std::int64_t reach;
  std::int64_t first_tap;
  /// The first window's corner, and the last one's, counted from the image's last element.
  std::int64_t lower;
  std::int64_t upper;
};

Span span_of(const Patches& patches, int axis) {
  const ir::Window& window = patches.window;
  const std::int64_t reach = (patches.taps[axis] - 1) * std::abs(window.dilation[axis]);
  const std::int64_t first_tap = window.dilation[axis] < 0 ? reach : 0;
  const std::int64_t lower = -window.padding[axis] - first_tap;
  const std::int64_t last = lower + (patches.out[axis] - 1) * window.stride[axis];
  return {reach, first_tap, lower, last - (patches.image.shape[2 + axis] - 1)};
}

}  // namespace

bool Patches::is_whole_image() const {
  return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
    return taps[axis] == 1 && window.stride[axis] == 1 && window.padding[axis] == 0 &&
           out[axis] == image.shape[2 + axis];
  });
}

bool Patches::suits_tma() const {
  // It takes three times as long over pixels that overlap.
  const bool overlaps = image.shape[3] > 1 && image.strides[3] < image.shape[4];
  return image.shape[0] == 1 && !overlaps && std::ranges::all_of(std::array{0, 1}, [&](int axis) {
           const Span span = span_of(*this, axis);
           return window.stride[axis] <= 8 && span.reach <= 255 &&
                  std::max(std::abs(span.lower), std::abs(span.upper)) <= 127;
         });
}

TensorMap Patches::map(int pixels) const {
  View only_group = image;
  only_group.shape.erase(0);
  only_group.strides.erase(0);
  TensorMap result = tensor_map(only_group, pixels, 128 / static_cast<int>(size_of(image.dtype)));
  result.box = result.box.slice(0, 2);
  const Span y = span_of(*this, 0);
  const Span x = span_of(*this, 1);
  result.windows = {.lower = {static_cast<int>(x.lower), static_cast<int>(y.lower)},
                    .upper = {static_cast<int>(x.upper), static_cast<int>(y.upper)},
                    .stride = {window.stride[1], window.stride[0]}};
  return result;
}

void add_patches(Parameters& parameters, const std::optional<Patches>& patches, int tile_k) {
  if (!patches) {
    parameters.add(std::array<std::int64_t, 18>{});
    return;
  }
  const auto& [image, window, taps, out, weights, is_folded] = *patches;
  for (const std::int64_t stride : image.strides.slice(1, 4)) parameters.add(stride);
  for (const int axis : {1, 2}) parameters.add(weights ? weights->strides[axis] : 0);
  const std::int64_t chunks = ceil_div(image.shape[4], weights ? tile_k : Patches::panel);
  for (const std::int64_t value : {out[0], out[1], taps[1], chunks}) add_divisor(parameters, value);

  const Span y = span_of(*patches, 0);
  const Span x = span_of(*patches, 1);
  const std::initializer_list<std::int64_t> values{taps[0] * taps[1] * chunks - 1,
                                                   image.shape[1] * out[0] * out[1],
                                                   image.shape[4],
                                                   image.shape[2],
                                                   image.shape[3],
                                                   window.stride[0],
                                                   window.stride[1],
                                                   y.lower,
                                                   x.lower,
                                                   y.first_tap,
                                                   x.first_tap,
                                                   window.dilation[0],
                                                   window.dilation[1]};
  for (const std::int64_t value : values) parameters.add(static_cast<std::int32_t>(value));
}

}  // namespace tenslet::cuda
