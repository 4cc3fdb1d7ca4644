// Each fused primitive, written with the basic operations. They say what the primitives mean, and
// serve as a second oracle. They compute in float32, and take arguments that are already checked.
#pragma once

#include <optional>

#include <tenslet/ops.hpp>
#include <tenslet/quantize.hpp>

namespace tenslet::composite {

Tensor softmax(const Tensor& x, int axis);
Tensor log_softmax(const Tensor& x, int axis);
Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, float eps);
Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, float eps);
/// Along any axes. x must not be empty.
Quantized quantize(const Tensor& x, DType dtype, const Axes& axis);
/// Holds all the scores at once. There must be a key.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options);

}  // namespace tenslet::composite
