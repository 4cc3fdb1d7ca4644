#include "runtime/storage.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include <tenslet/error.hpp>

namespace tenslet::runtime {

Storage::Storage(Context& context, std::int64_t bytes) : context_(context), bytes_(bytes) {
  home_.lane = &context.current_lane();
  if (bytes == 0) return;
  try {
    block_ = context.allocator().allocate(*home_.lane, bytes);
  } catch (const OutOfMemoryError&) {
    if (!context.clear_backlogs()) throw;
    block_ = context.allocator().allocate(*home_.lane, bytes);
  }
  address_ = block_->address;
  // The block's last owner may still be at work on this lane, which other lanes must wait out.
  home_.written.store(home_.lane->now(), std::memory_order_relaxed);
}

Storage::Storage(Context& context, std::int64_t bytes, Placeholder placeholder)
    : context_(context), bytes_(bytes), alignment_(placeholder.alignment) {}

Storage::Storage(Context& context, std::int64_t bytes, Borrowed borrowed)
    : context_(context),
      address_{.allocation = borrowed.address},
      bytes_(bytes),
      alignment_(alignment_at(ir::max_alignment, static_cast<std::int64_t>(borrowed.address))),
      ledgers_(std::move(borrowed.ledgers)) {
  home_.lane = &context.current_lane();
}

Storage::~Storage() {
  if (block_ != nullptr) {
    context_.allocator().free(block_, home_.next);
  } else {
    Use::discard(home_.next);
  }
}

void Storage::order_across_lanes(Lane& lane, Access access) {
  use_on(lane);
  for (const Use* use = &home_; use != nullptr; use = use->next) {
    if (use->lane == &lane) continue;
    const Epoch read = access == Access::write ? use->read.load() : 0;
    lane.follow(*use->lane, std::max<Epoch>(read, use->written));
  }
}

Use& Storage::use_on(Lane& lane) {
  Use* use = &home_;
  while (use->lane != &lane) {
    Use* next = use->next;
    if (next == nullptr) {
      auto added = std::make_unique<Use>();
      added->lane = &lane;
      if (use->next.compare_exchange_strong(next, added.get())) return *added.release();
    }
    use = next;
  }
  return *use;
}

}  // namespace tenslet::runtime
