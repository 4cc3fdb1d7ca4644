#include "runtime/stream_timeline.hpp"

namespace tenslet::runtime {

StreamTimeline::StreamTimeline(Backend& backend, std::size_t index)
    : backend_(backend), index_(index), queue_(backend.make_queue()) {}

void StreamTimeline::follow(StreamTimeline& other, Epoch epoch) {
  if (epoch <= other.passed_.load()) return;
  const std::lock_guard lock(followed_mutex_);
  if (followed_.size() <= other.index_) followed_.resize(other.index_ + 1);
  if (epoch <= followed_[other.index_]) return;
  const Milestone milestone = other.milestone_for(epoch);
  if (milestone.marker) backend_.wait(*queue_, *milestone.marker);
  followed_[other.index_] = milestone.epoch;
}

bool StreamTimeline::has_passed(Epoch epoch) {
  if (epoch <= passed_.load()) return true;
  const Milestone milestone = milestone_for(epoch);
  return !milestone.marker || backend_.reached(*milestone.marker);
}

StreamTimeline::Milestone StreamTimeline::milestone_for(Epoch epoch) {
  const std::lock_guard lock(milestones_mutex_);
  while (!milestones_.empty() && backend_.reached(*milestones_.front().marker)) {
    advance(passed_, milestones_.front().epoch);
    milestones_.pop_front();
  }
  if (epoch <= passed_.load()) return {.epoch = epoch};
  for (const Milestone& milestone : milestones_) {
    if (epoch <= milestone.epoch) return milestone;
  }
  // The clock ticks first: work that read the old epoch was queued before the marker is.
  const Epoch covered = now_++;
  milestones_.push_back({.epoch = covered, .marker = backend_.mark(*queue_, false)});
  return milestones_.back();
}

}  // namespace tenslet::runtime
