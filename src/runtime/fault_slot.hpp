// One thread's record of an index out of range on one stream. See runtime/faults.hpp.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/storage.hpp"

namespace tenslet::runtime {

/// A back end's record, and what the host knows of it. A round opens with the first check that is
/// queued, and closes when the record is found empty or is cleared. Slots are never destroyed,
/// only handed on.
class FaultSlot {
 public:
  FaultSlot(Context& context, StreamTimeline& timeline);

  const StreamTimeline& timeline() const { return timeline_; }
  const FaultRecord& record() const { return *record_; }

  /// Call after queueing a check, so that whoever sees the round also waits for that check.
  Taint open();
  bool is_open() const { return state_.load() != 0; }
  /// Whether a round is open that was at `time`, too.
  bool is_open_since(std::uint64_t time) const {
    const std::uint64_t state = state_.load();
    return state != 0 && state / 2 <= time;
  }

  /// Whether another thread has found a fault, of which the owner has yet to be told.
  bool has_known_fault() const { return has_known_fault_.load(); }
  bool has_told_caller();

  /// The fault, if there is one and the caller has not been told of it. It stays in the record.
  std::exception_ptr peek();
  /// The same for the owner, or for anyone once the owner has ended. It clears the record.
  std::exception_ptr take(bool has_waited = false);

  /// For the owner. Queues a launch that copies the fault of `source`, if it then has one, here.
  void copy_fault_from(FaultSlot& source);
  /// The rounds that have been copied from.
  Taint sources();

  /// Guarded by the registry's mutex. The thread is empty once it has ended, as the stream is.
  std::thread::id thread;
  const detail::StreamState* stream = nullptr;

 private:
  /// Closes the round if this finds no fault. The caller holds the mutex.
  std::exception_ptr read(bool has_waited);

  Context& context_;
  StreamTimeline& timeline_;
  std::unique_ptr<FaultRecord> record_;
  const FaultSlots alone_{this};
  /// Zero while closed. Otherwise twice the time of opening, plus one if a check has been queued
  /// since the last read began.
  std::atomic<std::uint64_t> state_ = 0;
  std::atomic<bool> has_known_fault_ = false;
  std::mutex mutex_;
  /// The serial numbers of the threads that have been told of the fault.
  std::vector<std::uint64_t> told_;
  Taint sources_;
};

/// A taint that names the open rounds of both. It has the slots of `a` if they suffice.
Taint join(Taint a, Taint b);

}  // namespace tenslet::runtime
