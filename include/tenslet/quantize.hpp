// FP8 tensors with scales, and their products. Nothing here waits for the device, so all of it may
// be used inside `compile`. None of it has a gradient: a backward pass that gets here throws.
#pragma once

#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// Stands for data * scale.
struct Quantized {
  /// Of either FP8 dtype.
  Tensor data;
  /// float32, and broadcasts to `data`.
  Tensor scale;
};

/// Scales a float tensor so that its largest magnitude along `axis` is the FP8 dtype's greatest
/// value, 448 or 57344, and rounds it. By default there is one scale, of shape []. Otherwise the
/// scale has x's shape with those axes of size one, so -1 gives one to each row. A single axis is
/// the contiguous one in `data`, as a product wants of the axis that it sums along.
///
/// The scale is absmax / greatest, but at least 2^-126, and the data are x * (1 / scale). An
/// infinity or a NaN makes its scale the same, and all that share it then dequantize to NaN.
TENSLET_API Quantized quantize(const Tensor& x, DType dtype = float8_e4m3, const Axes& axis = {});

/// With a scale that is known already, so x is not searched, and what is too large saturates.
/// Inside `compile` it fuses into the operation that makes x.
TENSLET_API Quantized quantize_with_scale(const Tensor& x, const Tensor& scale,
                                          DType dtype = float8_e4m3);

/// data * scale, in a float dtype.
TENSLET_API Tensor dequantize(const Quantized& x, DType dtype = float32);

/// The product of a [..., m, k] and b [..., k, n], whose leading axes broadcast and whose formats
/// may differ. The data are multiplied and then scaled, so no scale may vary along k. `dtype` is a
/// float or FP8.
TENSLET_API Tensor scaled_matmul(const Quantized& a, const Quantized& b, DType dtype = float32);

/// Likewise, x [..., in] times the transpose of weight [out, in], plus a float bias [out].
TENSLET_API Tensor scaled_linear(const Quantized& x, const Quantized& weight,
                                 const std::optional<Tensor>& bias = {}, DType dtype = float32);

}  // namespace tenslet
