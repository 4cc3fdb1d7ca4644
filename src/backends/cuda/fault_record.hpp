#pragma once

#include <memory>

#include "backends/cuda/driver/context.hpp"
#include "runtime/backend.hpp"

namespace tenslet::cuda {

/// It lies in pinned host memory, so that reading it after a wait takes no transfer.
std::unique_ptr<runtime::FaultRecord> make_fault_record(
    const std::shared_ptr<const Context>& context);

}  // namespace tenslet::cuda
