#pragma once

#include <memory>

#include "backends/cuda/bundle/bundle.hpp"

namespace tenslet::cuda {

/// What `use_kernel_bundle` was given, or null. From now on it cannot be given another.
std::shared_ptr<const Bundle> settle_bundle();

}  // namespace tenslet::cuda
