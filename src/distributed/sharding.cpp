// An optimizer's state, divided among the ranks by whole parameters. Every rank still has all the
// gradients, so clipping, loss scaling and LAMB's norms work as they do in one process.
#include <algorithm>
#include <functional>

#include <tenslet/ops.hpp>

#include "base/check.hpp"
#include "distributed/state.hpp"
#include "optim/state.hpp"

namespace tenslet::distributed {

void shard_state(const optim::Optimizer& optimizer, const Group& group) {
  optim::require_eager("shard_state");
  optim::Optimizer::State& state = optimizer.state();
  group.state().require_reachable("shard_state", state.steps);
  if (group.size() == 1 || state.is_sharded()) return;

  std::vector<optim::Member*> members;
  for (optim::Group& own : state.groups) {
    for (optim::Member& member : own.members) members.push_back(&member);
  }
  // The largest first, each to the rank that has the least so far.
  std::ranges::stable_sort(members, std::greater(),
                           [](const optim::Member* member) { return member->parameter.numel(); });
  std::vector<std::int64_t> loads(group.size());
  state.broadcast = [group](const optim::List& tensors, int root) {
    group.broadcast(tensors, root);
  };
  state.rank = group.rank();
  for (optim::Member* member : members) {
    const auto least = std::ranges::min_element(loads);
    *least += member->parameter.numel();
    member->owner = static_cast<int>(least - loads.begin());
    if (!state.owns(*member)) *member = {.parameter = member->parameter, .owner = member->owner};
  }
  // A plan that stepped every parameter goes stale.
  state.steps.set_data(state.steps);
}

NamedTensors gather_state_dict(const optim::Optimizer& optimizer, const Group& group) {
  optim::require_eager("gather_state_dict");
  optim::Optimizer::State& state = optimizer.state();
  NamedTensors named = optim::own_state_dict(state);
  if (!state.is_sharded()) return group.rank() == 0 ? named : NamedTensors();

  // Only its owner knows whether a parameter has any state yet.
  std::vector<std::int32_t> has_state;
  for (const optim::Group& own : state.groups) {
    for (const optim::Member& member : own.members) has_state.push_back(member.has_state ? 1 : 0);
  }
  has_state = group.all_reduce(tensor(has_state, {}, "cpu")).to_vector<std::int32_t>();

  std::size_t position = 0;
  for (const optim::Group& own : state.groups) {
    for (const optim::Member& member : own.members) {
      const std::vector<std::string> keys = optim::keys_of(own, member, position);
      if (has_state[position++] == 0) continue;
      for (const std::string& key : keys) {
        const Tensor value = state.owns(member)
                                 ? named.at(key).to(optimizer.device())
                                 : empty(member.parameter.shape(), float32, optimizer.device());
        if (member.owner != 0) group.broadcast(value, member.owner);
        if (group.rank() == 0) named[key] = value.to("cpu");
      }
    }
  }
  return group.rank() == 0 ? named : NamedTensors();
}

}  // namespace tenslet::distributed
