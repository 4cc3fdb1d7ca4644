// The kernel that exchanges memory with other ranks.
#pragma once

#include "backends/cpu/kernel.hpp"

namespace tenslet::cpu {

std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Collective&, const ir::Problem&);

}  // namespace tenslet::cpu
