// The entry point of the CUDA back end. It is there in every build, with or without CUDA's headers.
#pragma once

#include "runtime/backend.hpp"

namespace tenslet::cuda {

/// A back end for each card that can be used, in the driver's order, or the reason there is none.
runtime::Discovery discover();

}  // namespace tenslet::cuda
