// A queue with a coarse clock, by which its work is ordered against other queues'.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/backend.hpp"

namespace tenslet::runtime {

/// Time on a lane. It starts at one, and ticks only when someone marks or waits for the lane, so
/// work that stays on one stream reads a number that never changes and makes no markers.
using Epoch = std::uint64_t;

/// A launch that may have to wait on the host, with all that it needs.
struct Work {
  std::shared_ptr<const Kernel> kernel;
  Launch launch;
  /// Owns the memory that it uses.
  std::shared_ptr<const void> memory;
  /// How many of the kernel's `launches` the back end has taken.
  int queued = 0;
};

/// What lies beneath a Stream. Lanes are never destroyed, only handed to later streams, so storage
/// and cached blocks can point at them without counting references.
class Lane {
 public:
  Lane(Backend& backend, std::size_t index);

  /// Counts from zero among the device's lanes.
  std::size_t index() const { return index_; }

  /// Throws if there is a backlog, and the back end still refuses it.
  Queue& queue() {
    if (has_backlog_.load()) [[unlikely]] {
      clear_backlog();
    }
    return *queue_;
  }

  /// Queues all of the work, or throws and queues none. A launch cannot be taken back, so if the
  /// back end refuses one after the first, the rest become the lane's backlog. That counts as
  /// queued, since it goes ahead of anything else that uses the lane or waits for it.
  void launch_together(std::list<Work> work);
  /// Queues any backlog, and frees the memory that only it held. Says whether there was one.
  bool clear_backlog();

  /// Read after queueing some work, this is an epoch that covers it.
  Epoch now() const { return now_.load(); }

  /// Holds this lane's later work until `other` has done its work up to `epoch`.
  void follow(Lane& other, Epoch epoch);

  /// Whether the work up to `epoch` is done. Does not wait.
  bool has_passed(Epoch epoch);

  /// Calls `wait`, which must wait for all the work queued so far, and remembers that it is done.
  template <class Wait>
  void drain(const Wait& wait) {
    const Epoch epoch = now_++;
    wait();
    advance(passed_, epoch);
  }

  /// Carries on in a new queue, so that a new stream does not report an old one's faults.
  void renew();

  /// Raises `clock` to `epoch`. It writes only on a change, to keep shared cache lines clean.
  static void advance(std::atomic<Epoch>& clock, Epoch epoch) {
    Epoch seen = clock.load();
    while (seen < epoch && !clock.compare_exchange_weak(seen, epoch)) {
    }
  }

 private:
  struct Milestone {
    Epoch epoch = 0;
    /// Null once it is known to have been reached.
    std::shared_ptr<const Marker> marker;
  };

  /// The earliest milestone that covers `epoch`, which is made if there is none.
  Milestone milestone_for(Epoch epoch);

  void launch_rest(std::list<Work>& work);
  /// Frees nothing, so it may be called under the allocator's lock.
  void launch_backlog();

  Backend& backend_;
  std::size_t index_;
  std::unique_ptr<Queue> queue_;
  std::atomic<Epoch> now_ = 1;
  std::atomic<Epoch> passed_ = 0;

  std::atomic<bool> has_backlog_ = false;
  std::mutex backlog_mutex_;
  std::list<Work> backlog_;

  std::mutex milestones_mutex_;
  std::deque<Milestone> milestones_;

  std::mutex followed_mutex_;
  /// For each other lane, how much of its work this one has already been made to wait for.
  std::vector<Epoch> followed_;
};

}  // namespace tenslet::runtime
