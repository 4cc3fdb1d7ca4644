// What batch norm shares with its layers, and with the other norms over channels.
#pragma once

#include <optional>
#include <string_view>

#include <tenslet/normalization.hpp>

namespace tenslet::ops {

/// Moments are taken about the mean of one part in this many of their values. That lies within
/// eight deviations of the mean of all, so the variance cancels six bits at worst.
constexpr std::int64_t pivot_parts = 64;

/// Throws unless these are arguments for `batch_norm`, whatever the number of values in a channel.
void require_channel_norm(std::string_view operation, const Tensor& x,
                          const std::optional<Tensor>& running_mean,
                          const std::optional<Tensor>& running_var,
                          const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                          const BatchNormOptions& options);

/// Makes each running statistic `kept` times itself plus its share, unless some share is not
/// finite, which would spoil it for ever. Gives whether it did, as a bool [].
Tensor update_running(const Tensor& running_mean, const Tensor& running_var,
                      const Tensor& mean_share, const Tensor& variance_share,
                      const TensorOrNumber& kept);

/// A layer's count of the training batches that it has not skipped.
struct BatchCount {
  Tensor batches;
  /// Whether a batch's momentum is also divided by the count that includes it.
  bool is_cumulative = false;
};

Tensor counted_batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                          const std::optional<Tensor>& running_var,
                          const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                          const BatchNormOptions& options, const std::optional<BatchCount>& count);

}  // namespace tenslet::ops
