// Groups, and their learning rates.
#include <algorithm>
#include <utility>

#include <tenslet/ops.hpp>
#include <tenslet/optim.hpp>

#include "base/check.hpp"
#include "optim/state.hpp"

namespace tenslet::optim {
namespace {

std::size_t add_group_to(const Optimizer& optimizer, const List& given, std::unique_ptr<Rule> rule,
                         double lr) {
  Optimizer::State& state = optimizer.state();
  const std::string_view name = rule->name;
  require_eager(name);
  require_whole("add_group", state, "add every group before shard_state");
  const List added = distinct_parameters(name, given);
  List all = optimizer.parameters();
  all.insert(all.end(), added.begin(), added.end());
  require(!all.empty(), "{}: there are no parameters", name);
  require(distinct_parameters(name, all).size() == all.size(),
          "{}: a parameter, or one that it is tied to, is in two groups", name);
  require_parameters(name, all);
  const Device device = all.front().device();
  if (state.groups.empty()) {
    state.steps = zeros({}, int32, device);
    state.tag = zeros({}, int32, device);
  }
  require(device == optimizer.device(), "{}: the parameters are on {}, but the state is on {}",
          name, device, optimizer.device());

  Group group{.rule = std::move(rule),
              .lr = full({}, lr, float32, device),
              .steps = zeros({std::ssize(added)}, int32, device)};
  for (const Tensor& parameter : added) group.members.push_back({.parameter = parameter});
  state.groups.push_back(std::move(group));
  // A plan that stepped only the earlier groups goes stale.
  state.steps.set_data(state.steps);
  return state.groups.size() - 1;
}

/// One group, or all of them.
std::span<const Group> groups_of(const Optimizer::State& state, std::optional<std::size_t> group) {
  if (!group) return state.groups;
  require(*group < state.groups.size(), "{}: there is no group {} among {}", state.name(), *group,
          state.groups.size());
  return {&state.groups[*group], 1};
}

}  // namespace

Optimizer::Optimizer() : state_(std::make_shared<State>()) {}

Optimizer::~Optimizer() = default;

Tensor Optimizer::step(const StepOptions& options) const {
  return step_all({this, 1}, options, {}).norm;
}

void Optimizer::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

std::size_t Optimizer::group_count() const { return state_->groups.size(); }

std::vector<Tensor> Optimizer::parameters() const {
  List all;
  for (const Group& group : state_->groups) {
    for (const Member& member : group.members) all.push_back(member.parameter);
  }
  return all;
}

Device Optimizer::device() const { return state_->steps.device(); }

Tensor Optimizer::lr(std::size_t group) const { return groups_of(*state_, group).front().lr; }

void Optimizer::set_lr(double lr, std::optional<std::size_t> group) const {
  require_setting(state_->name(), "lr", lr);
  for (const Group& chosen : groups_of(*state_, group)) {
    ForEachBuilder builder("set_lr");
    builder.store(builder.number(lr), {chosen.lr});
    builder.run();
  }
}

void Optimizer::set_lr(const Tensor& lr, std::optional<std::size_t> group) const {
  require_float_scalar(state_->name(), "lr", lr);
  const Tensor value = lr.detach().reshape({});
  for (const Group& chosen : groups_of(*state_, group)) chosen.lr.copy_(value);
}

Tensor Optimizer::steps() const { return state_->steps; }

template <class GroupOptions>
OptimizerWith<GroupOptions>::OptimizerWith(const std::vector<Tensor>& parameters,
                                           const Options& options) {
  add_group(parameters, options);
}

template <class GroupOptions>
std::size_t OptimizerWith<GroupOptions>::add_group(const std::vector<Tensor>& parameters,
                                                   const Options& options) const {
  return add_group_to(*this, parameters, make_rule(options), options.lr);
}

template class OptimizerWith<SGDOptions>;
template class OptimizerWith<AdamOptions>;
template class OptimizerWith<AdamWOptions>;
template class OptimizerWith<RMSpropOptions>;
template class OptimizerWith<AdagradOptions>;
template class OptimizerWith<LambOptions>;

}  // namespace tenslet::optim
