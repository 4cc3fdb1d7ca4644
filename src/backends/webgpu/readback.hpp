#pragma once

#include <cstdint>
#include <memory>

#include "backends/webgpu/session.hpp"
#include "runtime/readback.hpp"

namespace tenslet::webgpu {

/// Queues a copy to a buffer of its own, which the host can map while later work runs.
std::unique_ptr<runtime::Readback> start_readback(std::shared_ptr<Session> session,
                                                  runtime::Address from, std::int64_t bytes);

}  // namespace tenslet::webgpu
