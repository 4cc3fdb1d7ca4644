// A queue with a coarse clock, by which its work is ordered against other queues'.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/backend.hpp"

namespace tenslet::runtime {

/// Time on a timeline. It starts at one, and ticks only when someone marks or waits for the
/// timeline, so work that stays on one stream reads a number that never changes and makes no
/// markers.
using Epoch = std::uint64_t;

/// What lies beneath a Stream. Timelines are never destroyed, only handed to later streams, so
/// storage and cached blocks can point at them without counting references.
class StreamTimeline {
 public:
  StreamTimeline(Backend& backend, std::size_t index);

  /// Counts from zero among the device's timelines.
  std::size_t index() const { return index_; }

  Queue& queue() const { return *queue_; }

  /// Read after queueing some work, this is an epoch that covers it.
  Epoch now() const { return now_.load(); }

  /// Holds this timeline's later work until `other` has done its work up to `epoch`.
  void follow(StreamTimeline& other, Epoch epoch);

  /// Whether the work up to `epoch` is done. Does not wait.
  bool has_passed(Epoch epoch);

  /// Calls `wait`, which must wait for all the work queued so far, and remembers that it is done.
  template <class Wait>
  void drain(const Wait& wait) {
    const Epoch epoch = now_++;
    wait();
    advance(passed_, epoch);
  }

  /// Raises `clock` to `epoch`. It writes only on a change, to keep shared cache lines clean.
  static void advance(std::atomic<Epoch>& clock, Epoch epoch) {
    Epoch seen = clock.load();
    while (seen < epoch && !clock.compare_exchange_weak(seen, epoch)) {
    }
  }

 private:
  struct Fence {
    Epoch epoch = 0;
    /// Null once it is known to have been reached.
    std::shared_ptr<const Marker> marker;
  };

  /// The earliest fence that covers `epoch`, which is made if there is none.
  Fence fence_for(Epoch epoch);

  Backend& backend_;
  std::size_t index_;
  std::unique_ptr<Queue> queue_;
  std::atomic<Epoch> now_ = 1;
  std::atomic<Epoch> passed_ = 0;

  std::mutex fences_mutex_;
  std::deque<Fence> fences_;

  std::mutex followed_mutex_;
  /// For each other timeline, how much of its work this one has already been made to wait for.
  std::vector<Epoch> followed_;
};

}  // namespace tenslet::runtime
