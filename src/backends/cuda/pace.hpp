#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>

namespace tenslet::cuda {

/// Tells whether a stream's launches come in a hurry: so fast that making them is much of their
/// caller's time, and so many between two waits that another thread could take some of it.
template <class Clock = std::chrono::steady_clock>
class Pace {
 public:
  /// Counts a launch, and says whether it is part of a hurry.
  bool count() {
    if (run_ % window == 0) {
      const auto now = Clock::now();
      is_fast_ = run_ > 0 && now - window_start_ < window * longest_gap;
      window_start_ = now;
    }
    ++run_;
    return is_fast_ && std::max(run_, last_run_) >= shortest_run;
  }

  /// The caller has waited for the device, so a run has ended. The next is likely to be as long.
  void note_wait() {
    if (run_ > 0) last_run_ = std::exchange(run_, 0);
  }

 private:
  /// The clock is read once in this many launches.
  static constexpr std::int64_t window = 8;
  /// Five times what a launch takes on a slow host.
  static constexpr std::chrono::microseconds longest_gap{25};
  /// The driver's state moves to another core's cache and back, which costs a run of 12 launches
  /// about 20 us more than it gains. One of 42 gains 90 us.
  static constexpr std::int64_t shortest_run = 32;

  std::int64_t run_ = 0;
  std::int64_t last_run_ = 0;
  bool is_fast_ = false;
  typename Clock::time_point window_start_;
};

}  // namespace tenslet::cuda
