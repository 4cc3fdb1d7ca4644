#pragma once

#include <memory>
#include <span>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/driver/context.hpp"
#include "runtime/stopwatch.hpp"

namespace tenslet::cuda {

/// The kernel that reads the clock, into operand 0.
Plan stamp_plan();

/// A graph in which a kernel of one thread reads the card's clock between the others. No gap of the
/// host's is in a lap, and neighbours overlap as they do in a replay, which events would prevent.
std::unique_ptr<runtime::Stopwatch> make_stopwatch(PlanRunner& runner,
                                                   const std::shared_ptr<const Context>& context,
                                                   bool overlap,
                                                   std::span<const runtime::Launch> launches,
                                                   runtime::Stopwatch::Granularity granularity);

}  // namespace tenslet::cuda
