// What convolutions and transposed convolutions share. An image has three axes or four.
#pragma once

#include <optional>
#include <string_view>

#include "ops/windows.hpp"

namespace tenslet::ops {

/// Three axes are an image of one row.
inline Tensor as_image(const Tensor& x) { return x.rank() == 3 ? x.unsqueeze(2) : x; }

/// Whether a weight is [filters, channels / groups, ...] or [channels, filters / groups, ...].
enum class WeightOrder : std::uint8_t { filters_first, channels_first };

/// That x [batch, channels, ...], the weight and the bias belong together.
void require_filters(std::string_view operation, const Tensor& x, const Tensor& weight,
                     const std::optional<Tensor>& bias, std::int64_t groups, WeightOrder order);

ir::Filtering filtering_of(const Sliding& sliding, std::int64_t groups,
                           std::optional<Precision> precision);

/// [batch, channels, image...], with x's batch, dtype and device.
Tensor empty_channels_last(const Tensor& x, std::int64_t channels, const Shape& image);

// These take images of four axes, overwrite `result`, and record no gradient.

void run_convolution(std::string_view operation, const ir::Filtering& filtering, const Tensor& x,
                     const Tensor& weight, const std::optional<Tensor>& bias, const Tensor& result);
/// The adjoint in x, which takes the convolution's result to its input.
void run_transposed(std::string_view operation, ir::Filtering filtering, const Tensor& x,
                    const Tensor& weight, const std::optional<Tensor>& bias, const Tensor& result);

}  // namespace tenslet::ops
