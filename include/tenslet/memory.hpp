// How much of a device's memory Tenslet holds, and may hold.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/device.hpp>
#include <tenslet/export.hpp>

namespace tenslet {

/// What Tenslet has taken from the device for tensors and temporaries: `Stats::bytes_in_use`, and
/// what it keeps for reuse until `release_cached_memory`.
TENSLET_API std::int64_t reserved_bytes(Device device = default_device());

/// Caps `reserved_bytes`, for every thread. An operation that would pass the cap first releases
/// what is cached, and throws OutOfMemoryError if that is not enough. Tensors that exist already
/// are kept, whatever the cap. `std::nullopt` lifts it. Throws ArgumentError if it is negative.
TENSLET_API void set_memory_limit(std::optional<std::int64_t> bytes,
                                  Device device = default_device());

TENSLET_API std::optional<std::int64_t> memory_limit(Device device = default_device());

}  // namespace tenslet
