// Which tensors are stepped, and the state that each is given.
#include <algorithm>
#include <tuple>
#include <unordered_set>
#include <utility>

#include <tenslet/creation.hpp>
#include <tenslet/ops.hpp>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "optim/remainders.hpp"
#include "optim/state.hpp"
#include "runtime/overlap.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet::optim {
namespace {

/// State that lies in memory as its parameter does shares a launch with the others, and sums in one
/// order. Moving either between devices may have changed that.
void follow_layout(const Tensor& state, const Tensor& parameter) {
  if (have_same_steps(state, parameter) || !is_dense(parameter)) return;
  state.set_data(empty_state(parameter, state.device()).copy_(state));
}

void fill(std::string_view operation, List tensors, double value) {
  if (tensors.empty()) return;
  ForEachBuilder builder(operation);
  builder.store(builder.number(value), std::move(tensors));
  builder.run();
}

}  // namespace

List distinct_parameters(std::string_view operation, const List& parameters) {
  std::unordered_set<const detail::TensorState*> given;
  for (const Tensor& parameter : parameters) {
    require(parameter.defined(), "{}: a parameter is not defined", operation);
    given.insert(&parameter.state());
  }
  const auto is_tied = [&](const detail::TensorState* state) {
    for (; state->base != nullptr; state = state->base.get()) {
      if (given.contains(state->base.get())) return true;
    }
    return false;
  };

  std::unordered_set<const detail::TensorState*> seen;
  List distinct;
  for (const Tensor& parameter : parameters) {
    const detail::TensorState* state = &parameter.state();
    if (seen.insert(state).second && !is_tied(state)) distinct.push_back(parameter);
  }
  return distinct;
}

void require_apart(std::string_view operation, const List& tensors, std::string_view plural,
                   std::string_view advice) {
  std::vector<std::pair<Position, const runtime::View*>> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    views.emplace_back(position_of(operation, view_of(tensor)), &view_of(tensor));
  }
  std::ranges::sort(views);
  for (auto first = views.begin(); first != views.end(); ++first) {
    const auto& [start, a] = *first;
    require(!runtime::overlaps_itself(a->layout),
            "{}: {} are written in place, but shape {} with strides {} repeats its elements",
            operation, plural, a->layout.shape, a->layout.strides);
    const Position end{start.first, start.second + a->layout.extent_bytes()};
    for (auto second = first + 1; second != views.end() && second->first < end; ++second) {
      const auto& [place, b] = *second;
      require(runtime::overlap(a->layout, b->layout, place.second - start.second) ==
                  runtime::Overlap::none,
              "{}: {} {} and {} share elements; {}", operation, plural, a->layout.shape,
              b->layout.shape, advice);
    }
  }
}

void require_parameters(std::string_view operation, const List& parameters) {
  for (const Tensor& parameter : parameters) {
    graph::require_real(operation, view_of(parameter));
    require(is_float(parameter.dtype()),
            "{}: a parameter must be float32, float16 or bfloat16, but one is {} {}", operation,
            parameter.dtype(), parameter.shape());
    require(parameter.is_leaf(),
            "{}: parameter {} was computed from, or views, a tensor that requires a gradient, so "
            "it has none of its own; give that tensor instead",
            operation, parameter.shape());
    require(parameter.device() == parameters.front().device(),
            "{}: expected parameters on one device, but got {} and {}", operation,
            parameters.front().device(), parameter.device());
  }
  require_apart(operation, parameters, "parameters",
                "to tie them, use one tensor in both places, or a view of it");
}

void require_eager(std::string_view operation) {
  require<UnsupportedError>(
      graph::Trace::current() == nullptr,
      "{}: a replay could not repeat this; do it outside the compiled function", operation);
}

void require_whole(std::string_view operation, const Optimizer::State& state,
                   std::string_view advice) {
  require<UnsupportedError>(!state.is_sharded(), "{}: the optimizer's state is sharded; {}",
                            operation, advice);
}

void require_float_scalar(std::string_view operation, std::string_view name, const Tensor& value) {
  require(value.numel() == 1 && is_float(value.dtype()),
          "{}: {} must be a float tensor of one element, but is {} {}", operation, name,
          value.dtype(), value.shape());
}

void require_unchanged(const Group& group) {
  for (const Member& member : group.members) {
    const Tensor& parameter = member.parameter;
    require(is_float(parameter.dtype()), "{}: parameter {} has become {}", group.rule->name,
            parameter.shape(), parameter.dtype());
    const Tensor& state = member.slots.empty() ? member.master : member.slots.front();
    if (!state.defined()) continue;
    require(state.shape() == parameter.shape(),
            "{}: a parameter has become {}, but its state is {}", group.rule->name,
            parameter.shape(), state.shape());
  }
}

Tensor empty_state(const Tensor& parameter, Device device) {
  return is_dense(parameter)
             ? empty_strided(parameter.shape(), parameter.strides(), float32, device)
             : empty(parameter.shape(), float32, device);
}

void provide_state(const Group& group, std::span<Member* const> members) {
  const EagerScope eager;
  const Rule& rule = *group.rule;
  const Device device = group.steps.device();
  // Nothing is handed over until it has been filled, in case memory runs out.
  std::vector<std::pair<Member*, Member>> changes;
  std::vector<List> new_slots(rule.slots.size());
  List new_masters;
  for (Member* member : members) {
    const Tensor& parameter = member->parameter;
    for (const Tensor& slot : member->slots) follow_layout(slot, parameter);
    const bool is_compact = has_remainders(*member);
    if (member->master.defined() && !is_compact) follow_layout(member->master, parameter);
    const bool needs_master = parameter.dtype() != float32;
    if (member->has_state && needs_master == member->master.defined() &&
        is_compact == wants_remainders(group, *member)) {
      continue;
    }

    Member next{
        .parameter = parameter, .has_state = true, .slots = member->slots, .owner = member->owner};
    for (std::size_t slot = next.slots.size(); slot < rule.slots.size(); ++slot) {
      next.slots.push_back(new_slots[slot].emplace_back(empty_state(parameter, device)));
    }
    if (wants_remainders(group, *member)) {
      next.master = zeros({parameter.numel() / 2}, int32, device);
    } else if (needs_master) {
      next.master = new_masters.emplace_back(empty_state(parameter, device));
    }
    changes.emplace_back(member, std::move(next));
  }
  for (std::size_t slot = 0; slot < rule.slots.size(); ++slot) {
    fill(rule.name, std::move(new_slots[slot]), rule.slots[slot].initial);
  }
  // A step takes the parameter's value wherever it is not the rounding of the master's.
  fill(rule.name, std::move(new_masters), 0);
  for (auto& [member, next] : changes) *member = std::move(next);
}

void reset_state(const Group& group, std::span<Member* const> members) {
  const Rule& rule = *group.rule;
  for (const Member* member : members) {
    for (std::size_t slot = 0; slot < member->slots.size(); ++slot) {
      fill(rule.name, {member->slots[slot]}, rule.slots[slot].initial);
    }
    if (member->master.defined()) fill_(member->master, 0);
  }
}

}  // namespace tenslet::optim
