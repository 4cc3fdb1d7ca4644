#pragma once

#include <optional>

#include <tenslet/convolution.hpp>

namespace tenslet::ops {

/// `batch_norm`, which also adds one to `batches` for each training batch that it does not skip.
Tensor counted_batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                          const std::optional<Tensor>& running_var,
                          const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                          const BatchNormOptions& options, const std::optional<Tensor>& batches);

}  // namespace tenslet::ops
