// While a thread is profiled, what it would launch or replay comes here, and runs once under a
// clock.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tenslet/profile.hpp>

#include "runtime/context.hpp"
#include "runtime/stopwatch.hpp"

namespace tenslet::runtime {

class Profiler {
 public:
  /// A launch, and what it is for.
  struct Item {
    /// Empty for an eager operation.
    std::string operations;
    ir::Problem problem;
    std::shared_ptr<const Kernel> kernel;
    Launch launch;
  };

  /// The calling thread's, or null.
  static Profiler* current();

  /// As `tenslet::profile`.
  static Profile measure(const std::function<void()>& function, int repeats);

  /// Queues the items, in place of one replay, transaction or eager launch. Only launches of one
  /// `plan` are sure to overlap alike, as rebinding asks. It is null for eager work.
  void run(Context& context, StreamTimeline& timeline, const void* plan,
           std::span<const Item> items);

 private:
  /// A stopwatch, with all that it has measured.
  struct Series {
    std::unique_ptr<Stopwatch> stopwatch;
    /// Where a replay was queued whose laps are still to be read.
    StreamTimeline* unread = nullptr;
    std::vector<std::vector<Stopwatch::Lap>> replays;
  };

  /// What one `run` of each call has in common.
  struct Segment {
    Device device;
    const void* plan;
    std::vector<Item> items;
    /// By granularity.
    std::array<Series, 2> series;
  };

  void time_call(const std::function<void()>& function, Stopwatch::Granularity granularity);
  void read_laps();
  static void add_to(Profile& profile, const Segment& segment);

  Stopwatch::Granularity granularity_ = Stopwatch::Granularity::whole;
  std::vector<std::unique_ptr<Segment>> segments_;
  /// How many segments the present call has run.
  std::size_t reached_ = 0;
};

}  // namespace tenslet::runtime
