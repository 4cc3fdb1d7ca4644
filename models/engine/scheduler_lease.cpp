#include "engine/scheduler_lease.hpp"

#include <memory>
#include <mutex>
#include <tuple>
#include <utility>

namespace tenslet::models {
namespace {

/// What a scheduler is made for. Its plans follow any other change of the model by themselves.
auto geometry_of(const DecoderModel& model) {
  const CausalLM::Spec& spec = model.spec;
  return std::tuple(model.dtype, model.device, spec.vocabulary, spec.positions, spec.layers,
                    spec.kv_heads, spec.head_dim, spec.original_positions);
}

}  // namespace

struct CausalLM::IdleSchedulers::State {
  std::mutex mutex;
  std::list<Scheduler> schedulers;
};

CausalLM::IdleSchedulers::IdleSchedulers() : state(std::make_shared<State>()) {}

CausalLM::IdleSchedulers& CausalLM::IdleSchedulers::operator=(const IdleSchedulers& other) {
  if (this != &other) state = std::make_shared<State>();
  return *this;
}

SchedulerLease::SchedulerLease(const CausalLM& model) : idle_(*model.idle_.state) {
  DecoderModel decoder = DecoderModel::of(model);
  {
    const std::scoped_lock lock(idle_.mutex);
    if (!idle_.schedulers.empty()) {
      held_.splice(held_.end(), idle_.schedulers, idle_.schedulers.begin());
    }
  }
  if (!held_.empty() && geometry_of(held_.front().model()) == geometry_of(decoder)) return;
  held_.clear();
  held_.emplace_back(std::move(decoder),
                     EngineOptions{.max_sequences = 1, .reuse_prefixes = false});
}

SchedulerLease::~SchedulerLease() {
  held_.front().cache().trim();
  const std::scoped_lock lock(idle_.mutex);
  // Each holds device memory, so those that concurrent calls have added are not kept.
  if (idle_.schedulers.empty()) idle_.schedulers.splice(idle_.schedulers.end(), held_);
}

}  // namespace tenslet::models
