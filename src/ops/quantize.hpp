// What the operations on quantized tensors share.
#pragma once

#include <string_view>
#include <vector>

#include <tenslet/quantize.hpp>

namespace tenslet::ops {

/// Throws an ArgumentError unless the two tensors are as `Quantized` describes them.
void require_quantized(std::string_view operation, std::string_view argument, const Quantized& x);

/// If any input needs a gradient, makes a backward pass through `result` throw.
void refuse_gradient(const Tensor& result, const std::vector<Tensor>& inputs);

}  // namespace tenslet::ops
