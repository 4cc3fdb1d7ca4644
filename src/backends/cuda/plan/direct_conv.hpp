// The convolutions that have a kernel of their own in place of an implicit GEMM.
#pragma once

#include <vector>

#include "backends/cuda/plan/families.hpp"

namespace tenslet::cuda {

struct DirectConv {
  /// Takes views that are grouped, as ir/convolution.hpp has them. Taps that run backwards are
  /// turned round, so that the dilation is positive.
  DirectConv(const View& image, const View& weights, const ir::Window& window,
             const ir::Expr& epilogue, std::span<const View> operands);

  /// [batch, height, width, channels].
  View image;
  /// [groups, rows, columns, filters, channels]. Its strides may be negative.
  View weights;
  ir::Window window;
  const ir::Expr* epilogue;
  /// The epilogue's inputs, then its outputs: [batch, height, width, filters].
  std::vector<View> operands;

  /// How many tiles of that many pixels the result has.
  std::int64_t tiles(int height, int width) const;
};

/// A grouped image as [batch, height, width, channels]. Its groups must follow one another.
View ungrouped(View image);

/// Whether grouped weights are of the kind that kernels/conv_grouped.cuh takes.
bool has_narrow_groups(const View& weights);

/// For such weights: whether that kernel has room for the windows, and beats an implicit GEMM.
bool suits_grouped(const DirectConv& conv, const Target& target);

/// Needs an image with aligned pixels of adjacent channels.
void add_grouped(const DirectConv& conv, const Planning& planning);

/// Whether kernels/conv_winograd.cuh takes this convolution of float32, and beats an implicit GEMM.
bool suits_winograd(const DirectConv& conv, const Target& target);

void add_winograd(const DirectConv& conv, const Planning& planning);

}  // namespace tenslet::cuda
