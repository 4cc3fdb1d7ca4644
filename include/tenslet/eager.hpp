// Work that a compiled function does while it is traced, and not in each replay.
#pragma once

#include <functional>

#include <tenslet/export.hpp>

namespace tenslet {

/// Calls `work`, whose operations run at once even inside `compile`, so that their results can be
/// read on the host. Using a tensor that the trace has made throws ArgumentError.
TENSLET_API void run_eagerly(const std::function<void()>& work);

}  // namespace tenslet
