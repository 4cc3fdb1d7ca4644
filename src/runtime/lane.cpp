#include "runtime/lane.hpp"

#include <algorithm>
#include <exception>

namespace tenslet::runtime {

Lane::Lane(Backend& backend, std::size_t index)
    : backend_(backend), index_(index), queue_(backend.make_queue()) {}

void Lane::launch_together(std::list<Work> work) {
  clear_backlog();
  try {
    launch_rest(work);
  } catch (const std::exception&) {
    if (std::ranges::all_of(work, [](const Work& item) { return item.queued == 0; })) throw;
    const std::lock_guard lock(backlog_mutex_);
    backlog_.splice(backlog_.end(), work);
    has_backlog_ = true;
  }
}

void Lane::launch_rest(std::list<Work>& work) {
  for (Work& item : work) {
    if (item.queued < item.kernel->launches) backend_.resume(*queue_, item.launch, item.queued);
  }
}

void Lane::launch_backlog() {
  if (!has_backlog_.load()) return;
  const std::lock_guard lock(backlog_mutex_);
  launch_rest(backlog_);
}

bool Lane::clear_backlog() {
  if (!has_backlog_.load()) return false;
  // Declared before the lock, so that its memory is freed outside it.
  std::list<Work> launched;
  const std::lock_guard lock(backlog_mutex_);
  launch_rest(backlog_);
  launched.swap(backlog_);
  has_backlog_ = false;
  return true;
}

void Lane::follow(Lane& other, Epoch epoch) {
  if (epoch <= other.passed_.load()) return;
  const std::lock_guard lock(followed_mutex_);
  if (followed_.size() <= other.index_) followed_.resize(other.index_ + 1);
  if (epoch <= followed_[other.index_]) return;
  const Milestone milestone = other.milestone_for(epoch);
  if (milestone.marker) backend_.wait(*queue_, *milestone.marker);
  followed_[other.index_] = milestone.epoch;
}

bool Lane::has_passed(Epoch epoch) {
  if (epoch <= passed_.load()) return true;
  const Milestone milestone = milestone_for(epoch);
  return !milestone.marker || backend_.reached(*milestone.marker);
}

void Lane::renew() {
  std::unique_ptr<Queue> queue = backend_.make_queue();
  const std::lock_guard lock(milestones_mutex_);
  launch_backlog();
  backend_.wait(*queue, *backend_.mark(*queue_, false));
  queue_ = std::move(queue);
}

Lane::Milestone Lane::milestone_for(Epoch epoch) {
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
  launch_backlog();
  milestones_.push_back({.epoch = covered, .marker = backend_.mark(*queue_, false)});
  return milestones_.back();
}

}  // namespace tenslet::runtime
