// Plans steps before any request needs them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "engine/scheduler.hpp"

namespace tenslet::models {

/// As `Engine::warm_up`, for a scheduler that has no sequences. No text passes `context` tokens.
void warm_up(Scheduler& scheduler, std::int64_t context, std::chrono::duration<double> limit,
             const std::optional<Grammar>& grammar);

}  // namespace tenslet::models
