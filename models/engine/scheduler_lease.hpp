// A model keeps the schedulers that `generate` has used, so that the next call traces nothing.
#pragma once

#include <list>

#include "engine/scheduler.hpp"

namespace tenslet::models {

/// The use of a scheduler for one sequence at a time, which reuses nothing from earlier ones, since
/// the weights may have changed.
class SchedulerLease {
 public:
  explicit SchedulerLease(const CausalLM& model);
  SchedulerLease(const SchedulerLease&) = delete;
  SchedulerLease& operator=(const SchedulerLease&) = delete;
  ~SchedulerLease();

  Scheduler* operator->() { return &held_.front(); }

 private:
  CausalLM::IdleSchedulers::State& idle_;
  /// Of one, so that giving it back takes no memory.
  std::list<Scheduler> held_;
};

}  // namespace tenslet::models
