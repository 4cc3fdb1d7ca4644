// Linear layers whose weights are stored in 4 bits. Nothing here waits for the device, so all of it
// may be used inside `compile`.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// A matrix [out, in] with the values of GGUF's Q4_0: each 32 weights of a row are integers from -8
/// to 7, times one float16 scale. That is 4.5 bits a weight.
struct QuantizedWeight {
  /// uint8, in the order in which the kernels read it, which is the same on every device.
  Tensor data;
  std::int64_t out = 0;
  std::int64_t in = 0;
};

/// Rounds a float matrix [out, in] as llama.cpp does. Throws ArgumentError unless `in` is a
/// multiple of 32. The result has no gradient.
TENSLET_API QuantizedWeight quantize_weight(const Tensor& weight);

/// The matrix [out, in] that it stands for, in a float dtype.
TENSLET_API Tensor dequantize_weight(const QuantizedWeight& weight, DType dtype = float32);

/// A float x [..., in] times the weight's transpose, plus a float bias [out], in x's dtype. x and
/// the bias get gradients.
TENSLET_API Tensor quantized_linear(const Tensor& x, const QuantizedWeight& weight,
                                    const std::optional<Tensor>& bias = {});

}  // namespace tenslet
