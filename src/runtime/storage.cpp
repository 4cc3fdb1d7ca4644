#include "runtime/storage.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "runtime/derived.hpp"

namespace tenslet::runtime {

Storage::Storage(Context& context, std::int64_t bytes) : context_(context), bytes_(bytes) {
  home_.timeline = &context.current_timeline();
  if (bytes == 0) return;
  block_ = context.allocator().allocate(*home_.timeline, bytes);
  address_ = block_->address;
  // The block's last owner may still be at work on this timeline, which other timelines must wait
  // out.
  home_.written.store(home_.timeline->now(), std::memory_order_relaxed);
}

Storage::Storage(Context& context, std::int64_t bytes, Placeholder placeholder)
    : context_(context), bytes_(bytes), alignment_(placeholder.alignment) {}

Storage::Storage(Context& context, std::int64_t bytes, Borrowed borrowed)
    : context_(context),
      address_{.allocation = borrowed.address},
      bytes_(bytes),
      alignment_(alignment_at(ir::max_alignment, static_cast<std::int64_t>(borrowed.address))),
      trackers_(std::move(borrowed.trackers)) {
  home_.timeline = &context.current_timeline();
}

std::uint64_t Storage::next_number() {
  static std::atomic<std::uint64_t> count = 1;
  return count.fetch_add(1, std::memory_order_relaxed);
}

Storage::~Storage() {
  drop_derived(*this);
  if (block_ != nullptr) {
    context_.allocator().free(block_, home_.next);
  } else {
    Use::discard(home_.next);
  }
}

void Storage::order_across_timelines(StreamTimeline& timeline, Access access) {
  use_on(timeline);
  for (const Use* use = &home_; use != nullptr; use = use->next) {
    if (use->timeline == &timeline) continue;
    const Epoch read = access == Access::write ? use->read.load() : 0;
    timeline.follow(*use->timeline, std::max<Epoch>(read, use->written));
  }
}

Use& Storage::use_on(StreamTimeline& timeline) {
  Use* use = &home_;
  while (use->timeline != &timeline) {
    Use* next = use->next;
    if (next == nullptr) {
      auto added = std::make_unique<Use>();
      added->timeline = &timeline;
      if (use->next.compare_exchange_strong(next, added.get())) return *added.release();
    }
    use = next;
  }
  return *use;
}

}  // namespace tenslet::runtime
