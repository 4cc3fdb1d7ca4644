// The kernels of language models: quantized weights, and attention with a KV cache.
#pragma once

#include "backends/cpu/kernel.hpp"

namespace tenslet::cpu {

std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Dequantize&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::QuantizedMatmul&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::CachedAttention&, const ir::Problem&);

}  // namespace tenslet::cpu
