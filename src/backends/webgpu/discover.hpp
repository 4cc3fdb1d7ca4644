#pragma once

#include "runtime/backend.hpp"

namespace tenslet::webgpu {

/// Loads wgpu-native, and lists its adapters. It claims none of them.
runtime::Discovery discover();

}  // namespace tenslet::webgpu
