// Norms over channels, and over several axes. The rules at the head of ops.hpp hold. All tensors
// are of float dtypes, which may differ, and the result has x's.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

// These three take x [batch, channels, ...] in any layout, which the result keeps. Their other
// tensors are [channels].

struct BatchNormOptions {
  /// True normalises by the batch's own statistics, and false by the running ones.
  bool training = false;
  /// How far the running statistics move towards the batch's, in [0, 1].
  float momentum = 0.1F;
  float eps = 1e-5F;
};

/// Normalises each channel, then scales and shifts it. In training each channel needs two values or
/// more, and the running statistics, if given, are updated in place, with the unbiased variance.
TENSLET_API Tensor batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                              const std::optional<Tensor>& running_var,
                              const std::optional<Tensor>& weight = {},
                              const std::optional<Tensor>& bias = {},
                              const BatchNormOptions& options = {});

/// Normalises each group of neighbouring channels of each item, then scales and shifts each
/// channel. Throws unless `groups` divides the channels.
TENSLET_API Tensor group_norm(const Tensor& x, std::int64_t groups,
                              const std::optional<Tensor>& weight = {},
                              const std::optional<Tensor>& bias = {}, float eps = 1e-5F);

struct InstanceNormOptions {
  /// True normalises by x's own statistics, and false by the running ones.
  bool use_input_stats = true;
  float momentum = 0.1F;
  float eps = 1e-5F;
};

/// Normalises each channel of each item, which then needs two values or more. The running
/// statistics, if given, move in place towards the mean of the items' statistics.
TENSLET_API Tensor instance_norm(const Tensor& x, const std::optional<Tensor>& running_mean = {},
                                 const std::optional<Tensor>& running_var = {},
                                 const std::optional<Tensor>& weight = {},
                                 const std::optional<Tensor>& bias = {},
                                 const InstanceNormOptions& options = {});

/// The sizes of x's last axes. Unlike a Shape it cannot be written `{}`, so that
/// `layer_norm(x, {}, bias)` still means that there is no weight.
struct NormalizedShape {
  NormalizedShape(const Shape& shape) : sizes(shape) {}
  NormalizedShape(std::int64_t first, std::integral auto... rest)
      : sizes{first, static_cast<std::int64_t>(rest)...} {}

  Shape sizes;
};

/// Over x's last axes, which must have `shape`, as must the weight and the bias.
TENSLET_API Tensor layer_norm(const Tensor& x, const NormalizedShape& shape,
                              const std::optional<Tensor>& weight = {},
                              const std::optional<Tensor>& bias = {}, float eps = 1e-5F);
/// Likewise. As in PyTorch, `eps` is by default the machine epsilon of float32.
TENSLET_API Tensor rms_norm(const Tensor& x, const NormalizedShape& shape,
                            const std::optional<Tensor>& weight = {},
                            std::optional<float> eps = {});

}  // namespace tenslet
