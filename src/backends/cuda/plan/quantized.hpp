// What the planners of kernels that read quantized weights share.
#pragma once

#include <string>

#include "backends/cuda/plan/plan.hpp"

namespace tenslet::cuda {

/// The format's type, a `quantized::Format` of kernels/quantized_block.cuh.
std::string type_name(WeightFormat format);

/// Whether a QuantizedMatmul has few enough rows to be faster than Dequantize and Matmul.
bool suits_quantized_matmul(const ir::Problem& problem, const Target& target);

}  // namespace tenslet::cuda
