#pragma once

#include <memory>
#include <span>

#include "backends/webgpu/session.hpp"
#include "runtime/stopwatch.hpp"

namespace tenslet::webgpu {

/// A place for one timestamp. The adapter must have them, and the caller the session's mutex.
Owned<WGPUQuerySet> make_stamp(const Gpu& gpu);

/// Has the device note the time between dispatches, without the submit that a marker costs.
std::unique_ptr<runtime::Stopwatch> make_stopwatch(std::shared_ptr<Session> session,
                                                   std::span<const runtime::Launch> launches,
                                                   runtime::Stopwatch::Granularity granularity);

}  // namespace tenslet::webgpu
