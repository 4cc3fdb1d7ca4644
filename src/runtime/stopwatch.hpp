// Timing launches on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/backend.hpp"

namespace tenslet::runtime {

/// A recording that reads the device's clock as it runs.
class Stopwatch : public Recording {
 public:
  enum class Granularity : std::uint8_t {
    /// One lap, for all the launches.
    whole,
    /// A lap for each of the device's kernels, in order.
    kernels,
  };

  struct Lap {
    /// Of the launch that it is part of.
    std::size_t position = 0;
    std::string name{};
    double seconds = 0;
  };

  /// Waits for the last replay, which was on `queue`. The cost of the clock is not in the laps.
  virtual std::vector<Lap> laps(Queue& queue) = 0;
};

/// What a back end also derives from if the host's gaps would show between its markers.
class StopwatchFactory {
 public:
  /// As `Backend::record`. Null where markers are the best that the device has.
  virtual std::unique_ptr<Stopwatch> record_timed(std::span<const Launch> launches,
                                                  Stopwatch::Granularity granularity) = 0;

 protected:
  ~StopwatchFactory() = default;
};

/// The back end's own, or else one that sets a marker after each launch.
std::unique_ptr<Stopwatch> make_stopwatch(Backend& backend, std::span<const Launch> launches,
                                          Stopwatch::Granularity granularity);

}  // namespace tenslet::runtime
