#include "runtime/faults.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <thread>

#include "runtime/fault_slot.hpp"

namespace tenslet::runtime {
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

  /// The open slots on a stream of the threads that have ended.
  FaultSlots orphans(const detail::StreamState& stream) {
    FaultSlots found;
    const std::lock_guard lock(mutex_);
    for (FaultSlot& slot : slots_) {
      if (slot.stream == &stream && slot.thread == std::thread::id() && slot.is_open()) {
        found.push_back(&slot);
      }
    }
    return found;
  }

  /// Whether a thread other than the caller owns the slot, and can still be told of its fault.
  bool is_anothers(const FaultSlot& slot) {
    const std::lock_guard lock(mutex_);
    return slot.thread != std::this_thread::get_id() && slot.thread != std::thread::id();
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

/// Tells the caller of every fault that `taint` names, and returns the first.
std::exception_ptr inspect(Taint taint) {
  std::exception_ptr first;
  if (taint.slots == nullptr) return first;
  for (FaultSlot* slot : *taint.slots) {
    if (!slot->is_open_since(taint.time)) continue;
    const auto fault = Registry::instance().is_anothers(*slot) ? slot->peek() : slot->take();
    if (!first) first = fault;
  }
  return first;
}

void report_own_fault(FaultSlot* slot, bool has_waited) {
  if (slot == nullptr) return;
  const std::exception_ptr fault = slot->take(has_waited);
  if (!fault) return;
  // It may be a copy, whose original would be reported again.
  inspect(slot->sources());
  std::rethrow_exception(fault);
}

}  // namespace

View fault_flag(Context& context) {
  const Storage::Borrowed place{.address = fault_flag_address.allocation};
  View view{.storage = std::make_shared<Storage>(context, sizeof(std::uint32_t), place),
            .layout = {.dtype = uint32}};
  view.advance(0);
  return view;
}

void FaultRouting::inherit(Storage& storage) {
  if (const Taint taint = storage.taint(); taint != inherited_)
    inherited_ = join(inherited_, taint);
  if (inherited_.slots == nullptr) return;
  // `choose_flag` may queue a launch before the work's own, which must follow the checks too.
  if (timeline_ == nullptr) timeline_ = &storage.context().current_timeline();
  storage.order(*timeline_, Access::read);
}

void FaultRouting::choose_slot(Context& context, bool checks_indices) {
  checks_indices_ = checks_indices && context.backend().defers_faults();
  if (!checks_indices_ && !reads_flag_) return;
  slot_ = &Registry::instance().find_or_add(*context.current_stream());
  if (checks_indices_ && slot_->has_known_fault()) report_own_fault(slot_, false);
  if (reads_flag_ && inherited_.slots != nullptr) choose_flag();
  // Nothing may throw once the work is queued, and this may take memory.
  if (checks_indices_) inherited_ = join(slot_->open(), inherited_);
}

/// A step reads one flag, but its operands may come from several threads and streams.
void FaultRouting::choose_flag() {
  FaultSlots others;
  for (FaultSlot* slot : *inherited_.slots) {
    if (slot != slot_ && slot->is_open_since(inherited_.time) && !slot->has_told_caller()) {
      others.push_back(slot);
    }
  }
  if (others.size() == 1 && !checks_indices_ && !slot_->is_open()) {
    slot_ = others.front();
    return;
  }
  for (FaultSlot* other : others) slot_->copy_fault_from(*other);
}

void FaultRouting::bind(Launch& launch) const {
  if (slot_ == nullptr) return;
  launch.fault = slot_->record().address;
  if (reads_flag_) std::ranges::replace(launch.operands, fault_flag_address, slot_->record().flag);
}

Taint FaultRouting::note_queued() const {
  if (!checks_indices_) return inherited_;
  // A reader may have closed the round since `choose_slot`, so that this opens a later one.
  return {inherited_.slots, std::max(inherited_.time, slot_->open().time)};
}

void report_faults(const detail::StreamState& stream) {
  if (!stream.context.backend().defers_faults()) return;
  report_own_fault(Registry::instance().find(stream), true);
  for (FaultSlot* orphan : Registry::instance().orphans(stream)) throw_if_set(orphan->take());
}

void report_faults(const detail::StreamState& stream, Taint taint) {
  if (!stream.context.backend().defers_faults()) return;
  report_own_fault(Registry::instance().find(stream), true);
  throw_if_set(inspect(taint));
}

void release_fault_slots(const detail::StreamState& stream) noexcept {
  if (stream.context.backend().defers_faults()) Registry::instance().release(stream);
}

}  // namespace tenslet::runtime
