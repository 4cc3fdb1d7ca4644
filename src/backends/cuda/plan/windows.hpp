// The planners of the kernels that slide a window directly, with no GEMM.
#pragma once

#include <span>

#include "backends/cuda/plan/families.hpp"

namespace tenslet::cuda {

void add_steps(const ir::Pool& pool, const Planning& planning);
void add_steps(const ir::PoolGradient& primitive, const Planning& planning);

// These take views that are grouped, as ir/convolution.hpp has them.

/// Whether there are several groups, each of one channel and one filter.
inline bool is_depthwise(const View& weights) {
  return weights.shape[0] > 1 && weights.shape[3] == 1 && weights.shape[4] == 1;
}

/// `operands` are the epilogue's inputs, then its outputs.
void add_depthwise(const View& image, const View& weights, const ir::Window& window,
                   const ir::Expr& epilogue, std::span<const View> operands,
                   const Planning& planning);

/// From the image and the result's gradient, which has under 2^31 pixels, to the weights' gradient.
void add_depthwise_weight_gradient(const View& image, const View& gradient,
                                   const ir::Window& window, const View& to,
                                   const Planning& planning);

}  // namespace tenslet::cuda
