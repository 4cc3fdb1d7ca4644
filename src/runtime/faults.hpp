// Reporting an index out of range, which a GPU meets long after the call has returned.
//
// Each thread has a slot for each stream on which it checks indices, and its kernels write only
// there. The thread's next wait on that stream reports what the slot holds. Results may pass to
// other threads and streams before then, so they carry a `Taint` that names their slots, and
// reading one reports the fault too. Each thread is told once, and the fault stays in its slot
// until the slot's owner has been.
#pragma once

#include <cstdint>

#include "runtime/view.hpp"

namespace tenslet::runtime {

/// Stands for the flag of a slot until `FaultRouting` has chosen one. No allocation has this name.
inline constexpr Address fault_flag_address{.allocation = ~std::uintptr_t{3}};

/// A uint32 scalar that is nonzero if earlier work has met an index out of range, and that has not
/// been reported yet. Only a Copy may read it, on a back end that `defers_faults`.
View fault_flag(Context& context);

/// Connects one eager launch, transaction or replay to a slot. Call the methods in their order.
class FaultRouting {
 public:
  /// For each storage that the work reads or writes.
  void use(Storage& storage) {
    reads_flag_ |= storage.address() == fault_flag_address;
    if (storage.taint().slots != nullptr) inherit(storage);
  }

  /// Work that checks indices throws here if another thread has found a fault in this one's slot.
  /// A thread that never waits would otherwise keep the fault for good, and it would hide the next.
  void choose_slot(Context& context, bool checks_indices);
  /// Null if the work needs none.
  const FaultSlot* slot() const { return slot_; }

  /// Fills in the addresses that depend on the slot.
  void bind(Launch& launch) const;

  /// Call once the work is queued. Returns the taint of all that it writes.
  Taint note_queued() const;

 private:
  void inherit(Storage& storage);
  void choose_flag();

  StreamTimeline* timeline_ = nullptr;
  Taint inherited_;
  bool reads_flag_ = false;
  bool checks_indices_ = false;
  FaultSlot* slot_ = nullptr;
};

/// Call after waiting for a stream. Throws ArgumentError, once, if an index was out of range in
/// the work that this thread queued there, or that a thread which has since ended did.
void report_faults(const detail::StreamState& stream);

/// The same after reading a result: for this thread's work there, and the work that `taint` names.
void report_faults(const detail::StreamState& stream, Taint taint);

/// Frees the slots of a stream that is ending.
void release_fault_slots(const detail::StreamState& stream) noexcept;

}  // namespace tenslet::runtime
