#include "runtime/faults.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include <tenslet/error.hpp>

namespace tenslet::runtime {

/// A back end's record, and what the host knows of it. A round opens with the first check that is
/// queued, and closes when the record is read. Slots are never destroyed, only handed on.
class FaultSlot {
 public:
  FaultSlot(Context& context, StreamTimeline& timeline)
      : backend_(context.backend()), timeline_(timeline), record_(backend_.make_fault_record()) {}

  const StreamTimeline& timeline() const { return timeline_; }
  const FaultRecord& record() const { return *record_; }

  /// Call after queueing a check, so that whoever sees the round also waits for that check.
  Taint open() { return {this, round_.fetch_or(1) | 1}; }
  bool is_open() const { return round_.load() % 2 == 1; }
  bool is_open(std::uint64_t round) const { return round_.load() == round; }

  /// For its owner, who has waited for the stream: the fault that it has yet to be told of, if any.
  std::exception_ptr take() {
    const std::lock_guard lock(mutex_);
    if (is_open()) close(false);
    return std::exchange(fault_, nullptr);
  }

  /// For any thread: closes the round if it is still open, and gives the fault that this finds.
  /// With `keeps`, the owner will be told of it too.
  std::exception_ptr inspect(std::uint64_t round, bool keeps) {
    const std::lock_guard lock(mutex_);
    if (!is_open(round)) return nullptr;
    const std::exception_ptr earlier = fault_;
    std::exception_ptr found = close(true);
    if (!keeps) fault_ = earlier;
    return found;
  }

  Taint current() { return {this, round_.load() | 1}; }

  /// Guarded by the registry's mutex. The thread is empty once it has ended, as the stream is.
  std::thread::id thread;
  const detail::StreamState* stream = nullptr;

 private:
  std::exception_ptr close(bool waits) {
    ++round_;
    try {
      if (waits) backend_.synchronize(timeline_.queue());
      record_->report(timeline_.queue());
      return nullptr;
    } catch (const ArgumentError&) {
      if (!fault_) fault_ = std::current_exception();
      return std::current_exception();
    } catch (...) {
      open();
      throw;
    }
  }

  Backend& backend_;
  StreamTimeline& timeline_;
  std::unique_ptr<FaultRecord> record_;
  /// Odd while it is open.
  std::atomic<std::uint64_t> round_ = 0;
  std::mutex mutex_;
  std::exception_ptr fault_;
};

namespace {

/// The slots of all devices. No back end is called under its mutex.
class Registry {
 public:
  /// Never destroyed, since it serves at exit. It takes no memory, since destructors call it.
  static Registry& instance() {
    alignas(Registry) static std::array<std::byte, sizeof(Registry)> room;
    static Registry& registry = *new (room.data()) Registry;
    return registry;
  }

  /// The calling thread's, or null.
  FaultSlot* find(const detail::StreamState& stream) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(slots_, [&](const FaultSlot& slot) {
      return slot.stream == &stream && slot.thread == std::this_thread::get_id();
    });
    return found != slots_.end() ? &*found : nullptr;
  }

  FaultSlot& find_or_add(const detail::StreamState& stream) {
    if (FaultSlot* slot = find(stream)) return *slot;
    thread_local const ThreadWatch watch;
    if (FaultSlot* slot = adopt(stream)) {
      // Whatever it held was its last owner's.
      slot->inspect(slot->current().round, false);
      slot->take();
      return *slot;
    }
    std::list<FaultSlot> added;
    FaultSlot& slot = added.emplace_back(stream.context, stream.timeline);
    assign(slot, stream);
    const std::lock_guard lock(mutex_);
    slots_.splice(slots_.end(), added);
    return slot;
  }

  /// The open rounds on a stream of the threads that have ended.
  std::vector<Taint> orphans(const detail::StreamState& stream) {
    std::vector<Taint> rounds;
    const std::lock_guard lock(mutex_);
    for (FaultSlot& slot : slots_) {
      if (slot.stream == &stream && slot.thread == std::thread::id() && slot.is_open()) {
        rounds.push_back(slot.current());
      }
    }
    return rounds;
  }

  bool is_callers(const FaultSlot& slot) {
    const std::lock_guard lock(mutex_);
    return slot.thread == std::this_thread::get_id();
  }

  void release(const detail::StreamState& stream) {
    const std::lock_guard lock(mutex_);
    for (FaultSlot& slot : slots_) {
      if (slot.stream == &stream) slot.stream = nullptr;
    }
  }

 private:
  /// An open slot outlives its owner, since its results may yet be read. Past this many on one
  /// stream, the oldest is reused all the same.
  static constexpr int most_abandoned = 64;

  /// The system gives a thread's id to later ones.
  struct ThreadWatch {
    ~ThreadWatch() {
      const std::lock_guard lock(instance().mutex_);
      for (FaultSlot& slot : instance().slots_) {
        if (slot.thread == std::this_thread::get_id()) slot.thread = {};
      }
    }
  };

  static void assign(FaultSlot& slot, const detail::StreamState& stream) {
    slot.thread = std::this_thread::get_id();
    slot.stream = &stream;
  }

  FaultSlot* adopt(const detail::StreamState& stream) {
    const auto is_abandoned = [&](const FaultSlot& slot) {
      return &slot.timeline() == &stream.timeline &&
             (slot.stream == nullptr || slot.thread == std::thread::id());
    };
    const std::lock_guard lock(mutex_);
    const bool is_crowded = std::ranges::count_if(slots_, is_abandoned) >= most_abandoned;
    const auto found = std::ranges::find_if(slots_, [&](const FaultSlot& slot) {
      return is_abandoned(slot) && (is_crowded || !slot.is_open());
    });
    if (found == slots_.end()) return nullptr;
    assign(*found, stream);
    slots_.splice(slots_.end(), slots_, found);
    return &*found;
  }

  std::mutex mutex_;
  /// In the order in which they got their owners.
  std::list<FaultSlot> slots_;
};

void throw_if_set(const std::exception_ptr& fault) {
  if (fault) std::rethrow_exception(fault);
}

void report_own_fault(const detail::StreamState& stream) {
  if (FaultSlot* slot = Registry::instance().find(stream)) throw_if_set(slot->take());
}

}  // namespace

View fault_flag(Context& context) {
  const Storage::Borrowed place{.address = fault_flag_address.allocation};
  View view{.storage = std::make_shared<Storage>(context, sizeof(std::uint32_t), place),
            .layout = {.dtype = uint32}};
  view.advance(0);
  return view;
}

void FaultRouting::inherit(Taint taint) {
  if (inherited_.slot == nullptr && taint.slot->is_open(taint.round)) inherited_ = taint;
}

void FaultRouting::choose_slot(Context& context, bool checks_indices) {
  checks_indices_ = checks_indices && context.backend().defers_faults();
  if (!checks_indices_ && !reads_flag_) return;
  slot_ = &Registry::instance().find_or_add(*context.current_stream());
  // A step may be taken on another thread or stream than made its gradients.
  if (!checks_indices_ && !slot_->is_open() && inherited_.slot != nullptr) slot_ = inherited_.slot;
}

void FaultRouting::bind(Launch& launch) const {
  if (slot_ == nullptr) return;
  launch.fault = slot_->record().address;
  if (reads_flag_) std::ranges::replace(launch.operands, fault_flag_address, slot_->record().flag);
}

Taint FaultRouting::note_queued() const {
  if (!checks_indices_) return inherited_;
  const Taint own = slot_->open();
  // A result has room for one taint. This thread hears of its own faults without it.
  return inherited_.slot != nullptr && inherited_.slot != slot_ ? inherited_ : own;
}

void report_faults(const detail::StreamState& stream) {
  if (!stream.context.backend().defers_faults()) return;
  report_own_fault(stream);
  for (const Taint& orphan : Registry::instance().orphans(stream)) {
    throw_if_set(orphan.slot->inspect(orphan.round, false));
  }
}

void report_faults(const detail::StreamState& stream, Taint taint) {
  if (!stream.context.backend().defers_faults()) return;
  report_own_fault(stream);
  if (taint.slot == nullptr || !taint.slot->is_open(taint.round)) return;
  throw_if_set(taint.slot->inspect(taint.round, !Registry::instance().is_callers(*taint.slot)));
}

void release_fault_slots(const detail::StreamState& stream) noexcept {
  if (stream.context.backend().defers_faults()) Registry::instance().release(stream);
}

}  // namespace tenslet::runtime
