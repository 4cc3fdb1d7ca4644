// Memory on a device, and the order of its uses across streams.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/allocator.hpp"
#include "runtime/context.hpp"
#include "runtime/stream_timeline.hpp"

namespace tenslet::runtime {

inline Address operator+(Address address, std::int64_t bytes) {
  return {address.allocation, address.offset + bytes};
}

/// An address as a pointer, on the devices whose allocations are named by theirs.
inline std::uintptr_t flat(Address address) { return address.allocation + address.offset; }

/// The alignment of an address `offset` bytes past one of alignment `base`.
constexpr int alignment_at(int base, std::int64_t offset) {
  const std::int64_t bits = offset | base;
  return static_cast<int>(bits & -bits);
}

enum class Access : std::uint8_t { read, write };

class FaultSlot;
using FaultSlots = std::vector<FaultSlot*>;

/// Marks a result of index checks whose outcome the host has yet to see: those of the rounds of
/// `slots` that had opened by `time`, and are open still. See runtime/faults.hpp.
struct Taint {
  /// Null, or a set that never changes and is never destroyed.
  const FaultSlots* slots = nullptr;
  std::uint64_t time = 0;

  friend bool operator==(const Taint&, const Taint&) = default;
};

/// Work that uses a storage calls `order` before it is queued, and `note` afterwards. Any number
/// of threads may do so at once, and none takes a lock that another stream's thread takes.
class Storage {
 public:
  /// Allocates for the calling thread's current stream. Throws OutOfMemoryError.
  Storage(Context& context, std::int64_t bytes);

  /// A placeholder without memory, for use in a trace.
  struct Placeholder {
    int alignment = ir::max_alignment;
  };
  Storage(Context& context, std::int64_t bytes, Placeholder placeholder);

  /// Another library's memory. Borrowed storages may overlap, so each notes its uses in trackers,
  /// which are storages of no bytes: its own, and those of the older ones that it overlaps.
  struct Borrowed {
    std::uintptr_t address = 0;
    std::vector<std::shared_ptr<Storage>> trackers;
  };
  Storage(Context& context, std::int64_t bytes, Borrowed borrowed);

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  Context& context() const { return context_; }
  Address address() const { return address_; }
  std::int64_t bytes() const { return bytes_; }
  int alignment() const { return alignment_; }
  /// Later storages have larger numbers. Each call of `next_number` uses one up.
  std::uint64_t number() const { return number_; }
  static std::uint64_t next_number();
  bool is_placeholder() const { return home_.timeline == nullptr; }
  bool is_borrowed() const { return !trackers_.empty(); }

  /// Storages can overlap only within a region, where each starts at its `origin`. All that a
  /// device has borrowed is one region, and any other storage is its own.
  const void* region() const {
    return is_borrowed() ? static_cast<const void*>(&context_) : static_cast<const void*>(this);
  }
  std::int64_t origin() const {
    return is_borrowed() ? static_cast<std::int64_t>(address_.allocation) : 0;
  }

  /// Whether all the work that has been noted is done. Does not wait.
  bool is_idle() const { return home_.are_all_done(); }

  /// Makes `timeline` wait for other timelines' writes and, if it is to write, for their reads too.
  /// After this, `note` cannot fail.
  void order(StreamTimeline& timeline, Access access) {
    if (home_.timeline != &timeline || home_.next.load() != nullptr)
      order_across_timelines(timeline, access);
    for (const auto& tracker : trackers_) tracker->order(timeline, access);
  }

  /// A write with an empty `taint` keeps the old one, since it may leave some elements as they
  /// were.
  void note(StreamTimeline& timeline, Access access, Taint taint = {}) {
    Use& use = home_.timeline == &timeline ? home_ : use_on(timeline);
    StreamTimeline::advance(access == Access::write ? use.written : use.read, timeline.now());
    for (const auto& tracker : trackers_) tracker->note(timeline, access);
    if (access == Access::read) return;
    version_.fetch_add(1, std::memory_order_relaxed);
    // Shared state would carry it to threads that have nothing else in common.
    if (taint.slots == nullptr || is_shared_state_) return;
    taint_time_.store(taint.time, std::memory_order_relaxed);
    taint_slots_.store(taint.slots, std::memory_order_release);
  }

  /// How many writes have been noted.
  std::uint64_t version() const {
    std::uint64_t total = version_.load(std::memory_order_relaxed);
    for (const auto& tracker : trackers_) total += tracker->version();
    return total;
  }

  Taint taint() const {
    return {taint_slots_.load(std::memory_order_acquire),
            taint_time_.load(std::memory_order_relaxed)};
  }

  /// How many times `Tensor::set_data` has pointed a handle away from this storage.
  std::uint32_t rebind_count() const { return rebind_count_.load(); }
  void note_rebind() { ++rebind_count_; }

  /// Whether threads write it without agreeing among themselves, as they do a generator's state.
  /// Work that does holds `Context::shared_state_mutex` from `order` to `note`.
  bool is_shared_state() const { return is_shared_state_; }
  void mark_shared_state() { is_shared_state_ = true; }

 private:
  void order_across_timelines(StreamTimeline& timeline, Access access);
  Use& use_on(StreamTimeline& timeline);

  Context& context_;
  Address address_;
  std::int64_t bytes_;
  std::uint64_t number_ = next_number();
  /// What owns the memory, if the allocator does.
  Allocator::Block* block_ = nullptr;
  int alignment_ = ir::max_alignment;
  std::atomic<std::uint32_t> rebind_count_ = 0;
  std::atomic<std::uint64_t> version_ = 0;
  std::atomic<const FaultSlots*> taint_slots_ = nullptr;
  std::atomic<std::uint64_t> taint_time_ = 0;
  bool is_shared_state_ = false;
  Use home_;
  std::vector<std::shared_ptr<Storage>> trackers_;
};

}  // namespace tenslet::runtime
