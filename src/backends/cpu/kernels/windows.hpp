// The kernels of ir/windows.hpp.
#pragma once

#include "backends/cpu/kernel.hpp"

namespace tenslet::cpu {

std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Conv&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::ConvInputGradient&,
                                    const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::ConvWeightGradient&,
                                    const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Pool&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::PoolGradient&, const ir::Problem&);

}  // namespace tenslet::cpu
