// The host's side of `Patches`, in kernels/gemm_operands.cuh.
#pragma once

#include <array>
#include <optional>

#include "backends/cuda/plan/tiles.hpp"

namespace tenslet::cuda {

/// The windows that a convolution reads. Pairs are along the height, then the width.
struct Patches {
  /// As b, each tap's channels are padded to a multiple of this.
  static constexpr int panel = 64;

  /// [groups, batch, height, width, channels], with adjacent channels and aligned pixels.
  View image;
  /// Its padding and dilation may be negative.
  ir::Window window;
  std::array<std::int64_t, 2> taps;
  /// How many windows there are.
  std::array<std::int64_t, 2> out;
  /// [groups, rows, columns, filters, channels], where patches are a.
  std::optional<View> weights;
  /// Whether each row of taps has become one tap, of an image that is already padded across.
  bool is_folded = false;

  /// Whether the windows are just the image's pixels.
  bool is_whole_image() const;

  bool suits_tma() const;
  /// For copies of one panel of channels, for that many pixels.
  TensorMap map(int pixels) const;
};

/// Adds the device's `Patches`, as zeros if there are none.
void add_patches(Parameters& parameters, const std::optional<Patches>& patches, int tile_k);

}  // namespace tenslet::cuda
