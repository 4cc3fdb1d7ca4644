#pragma once

#include <memory>

#include "backends/webgpu/device/adapter.hpp"
#include "runtime/backend.hpp"

namespace tenslet::webgpu {

/// It plans for the adapter's `target`, which may be lowered first.
std::unique_ptr<runtime::Backend> make_backend(Adapter adapter, const Configuration& configuration);

}  // namespace tenslet::webgpu
