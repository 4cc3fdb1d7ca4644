#include "runtime/stream_timeline.hpp"

namespace tenslet::runtime {

StreamTimeline::StreamTimeline(Backend& backend, std::size_t index)
    : backend_(backend), index_(index), queue_(backend.make_queue()) {}

void StreamTimeline::follow(StreamTimeline& other, Epoch epoch) {
  if (epoch <= other.passed_.load()) return;
  const std::lock_guard lock(followed_mutex_);
  if (followed_.size() <= other.index_) followed_.resize(other.index_ + 1);
  if (epoch <= followed_[other.index_]) return;
  const Fence fence = other.fence_for(epoch);
  if (fence.marker) backend_.wait(*queue_, *fence.marker);
  followed_[other.index_] = fence.epoch;
}

bool StreamTimeline::has_passed(Epoch epoch) {
  if (epoch <= passed_.load()) return true;
  const Fence fence = fence_for(epoch);
  return !fence.marker || backend_.reached(*fence.marker);
}

StreamTimeline::Fence StreamTimeline::fence_for(Epoch epoch) {
  const std::lock_guard lock(fences_mutex_);
  while (!fences_.empty() && backend_.reached(*fences_.front().marker)) {
    advance(passed_, fences_.front().epoch);
    fences_.pop_front();
  }
  if (epoch <= passed_.load()) return {.epoch = epoch};
  for (const Fence& fence : fences_) {
    if (epoch <= fence.epoch) return fence;
  }
  // The clock ticks first: work that read the old epoch was queued before the marker is.
  const Epoch covered = now_++;
  fences_.push_back({.epoch = covered, .marker = backend_.mark(*queue_, false)});
  return fences_.back();
}

}  // namespace tenslet::runtime
