// What the dtype int8 means for a model's weights.
#pragma once

#include <tenslet/quantized_weight.hpp>

namespace tenslet::models {

/// Rounds a float matrix [out, in] on the CPU to int8, with one scale for each row. The result is
/// in q8_0, whose groups all repeat their row's scale, so that a kernel can sum integers across
/// them. `in` is a multiple of 32.
QuantizedWeight quantize_per_channel(const Tensor& weight);

}  // namespace tenslet::models
