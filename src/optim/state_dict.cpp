// An optimizer's state under flat names: saved, loaded and moved.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include <tenslet/optim.hpp>

#include "base/check.hpp"
#include "optim/remainders.hpp"
#include "optim/state.hpp"
#include "tensor/state.hpp"

namespace tenslet::optim {
namespace {

using Forms = std::map<std::string, Form>;

constexpr std::string_view tag_prefix = "optimizer.";

std::string tag_key(const Optimizer::State& state) {
  return fmt::format("{}{}", tag_prefix, state.name());
}

/// Adam, AdamW and Lamb keep the same tensors, so only the tag tells their states apart.
void require_same_optimizer(const Optimizer::State& state, const NamedTensors& values) {
  for (const auto& [key, value] : values) {
    if (!key.starts_with(tag_prefix)) continue;
    require(key == tag_key(state),
            "load_state_dict: this optimizer is {}, but the state was saved by {}", state.name(),
            key.substr(tag_prefix.size()));
  }
}

std::string group_key(std::size_t group, std::string_view name) {
  return fmt::format("group.{}.{}", group, name);
}

std::string state_key(std::size_t position, std::string_view name) {
  return fmt::format("state.{}.{}", position, name);
}

/// A group's members, by whether `values` hold their state.
struct Loading {
  std::vector<Member*> given;
  std::vector<Member*> absent;
};

/// Adds the forms of a group's keys. A member's state may be left out only if it was never stepped.
Loading expect_group(Group& group, std::size_t number, std::size_t position,
                     const NamedTensors& values, Forms& forms) {
  const Form counts_form{int32, group.steps.shape()};
  forms.emplace(group_key(number, "lr"), Form{float32, {}});
  forms.emplace(group_key(number, "steps"), counts_form);
  std::vector<std::int32_t> counts(group.members.size());
  const auto found = values.find(group_key(number, "steps"));
  if (found != values.end() && found->second.defined() && counts_form.describes(found->second)) {
    counts = found->second.to_vector<std::int32_t>();
  }

  Loading loading;
  for (std::size_t at = 0; at < counts.size(); ++at) {
    require(counts[at] >= 0, "load_state_dict: {} holds {}", group_key(number, "steps"),
            counts[at]);
    Member& member = group.members[at];
    const std::vector<std::string> keys = keys_of(group, member, position + at);
    const auto is_given = [&](const std::string& key) { return values.contains(key); };
    if (counts[at] == 0 && std::ranges::none_of(keys, is_given)) {
      loading.absent.push_back(&member);
      continue;
    }
    loading.given.push_back(&member);
    for (const std::string& key : keys) forms.emplace(key, Form{float32, member.parameter.shape()});
  }
  return loading;
}

/// Pairs of a target and its value, whose copying can no longer fail or spoil another value.
std::vector<std::pair<Tensor, Tensor>> plan_copies(const NamedTensors& targets,
                                                   const NamedTensors& values) {
  std::unordered_set<const runtime::Storage*> overwritten;
  for (const auto& [name, target] : targets) overwritten.insert(view_of(target).storage.get());
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [name, given] : values) {
    // Another rank owns it.
    if (!targets.contains(name)) continue;
    const Tensor& target = targets.at(name);
    if (&given.state() == &target.state()) continue;
    const Tensor value = given.detach();
    // Values cross devices one at a time. Asking for the room now leaves it with the allocator.
    if (value.device() != target.device()) empty(value.shape(), value.dtype(), target.device());
    const bool is_endangered = overwritten.contains(view_of(value).storage.get());
    copies.emplace_back(target, is_endangered ? value.clone() : value);
  }
  return copies;
}

}  // namespace

std::vector<std::string> keys_of(const Group& group, const Member& member, std::size_t position) {
  std::vector<std::string> keys;
  for (const Slot& slot : group.rule->slots) keys.push_back(state_key(position, slot.name));
  if (member.parameter.dtype() != float32) keys.push_back(state_key(position, "master"));
  return keys;
}

void require_keys(const Forms& forms, const NamedTensors& values) {
  std::string faults;
  for (const auto& [name, form] : forms) {
    if (!values.contains(name)) faults += "\n  missing: " + name;
  }
  for (const auto& [name, value] : values) {
    const auto found = forms.find(name);
    if (found == forms.end()) {
      faults += "\n  extra: " + name;
    } else if (!value.defined()) {
      faults += "\n  not defined: " + name;
    } else if (const Form& form = found->second; !form.describes(value)) {
      faults += fmt::format("\n  misshapen: {} is {} {}, but should be {} {}", name, value.dtype(),
                            value.shape(), form.dtype, form.shape);
    }
  }
  require(faults.empty(), "load_state_dict: the keys do not match the state's:{}", faults);
}

void move_all(const List& tensors, Device device) {
  require_eager("to");
  if (tensors.front().device() == device) return;
  List moved;
  moved.reserve(tensors.size());
  for (const Tensor& tensor : tensors) moved.push_back(tensor.to(device));
  for (std::size_t at = 0; at < tensors.size(); ++at) tensors[at].set_data(moved[at]);
}

namespace {

/// The state's own tensors. Members that have remainders are also listed, by their masters' keys.
NamedTensors held_state(Optimizer::State& state, std::map<std::string, const Member*>& compact) {
  NamedTensors named{{"steps", state.steps}, {tag_key(state), state.tag}};
  std::size_t position = 0;
  for (std::size_t number = 0; number < state.groups.size(); ++number) {
    Group& group = state.groups[number];
    named.emplace(group_key(number, "lr"), group.lr);
    named.emplace(group_key(number, "steps"), group.steps);
    require_unchanged(group);
    for (Member& member : group.members) {
      const std::vector<std::string> keys = keys_of(group, member, position++);
      if (!member.has_state) continue;
      // The parameter may have been cast since its last step.
      provide_state(group, std::array{&member});
      for (std::size_t at = 0; at < keys.size(); ++at) {
        named.emplace(keys[at], at < member.slots.size() ? member.slots[at] : member.master);
      }
      if (has_remainders(member)) compact.emplace(keys.back(), &member);
    }
  }
  return named;
}

}  // namespace

NamedTensors own_state_dict(Optimizer::State& state) {
  std::map<std::string, const Member*> compact;
  NamedTensors named = held_state(state, compact);
  for (const auto& [key, member] : compact) named[key] = whole_master(*member);
  return named;
}

NamedTensors Optimizer::state_dict() const {
  require_whole("state_dict", *state_, "call distributed's gather_state_dict on every rank");
  return own_state_dict(*state_);
}

void Optimizer::load_state_dict(const NamedTensors& values) const {
  require_eager("load_state_dict");
  std::vector<Group>& groups = state_->groups;
  require_same_optimizer(*state_, values);
  Forms forms{{"steps", {int32, {}}}};
  if (values.contains(tag_key(*state_))) forms.emplace(tag_key(*state_), Form{int32, {}});
  std::vector<Loading> loadings;
  std::size_t position = 0;
  for (std::size_t number = 0; number < groups.size(); ++number) {
    require_unchanged(groups[number]);
    loadings.push_back(expect_group(groups[number], number, position, values, forms));
    position += groups[number].members.size();
  }
  require_keys(forms, values);
  const auto taken = values.at("steps").item<std::int32_t>();
  require(taken >= 0, "load_state_dict: steps holds {}", taken);
  for (std::size_t number = 0; number < groups.size(); ++number) {
    const std::string key = group_key(number, "lr");
    require_setting("load_state_dict", key, values.at(key).item());
  }

  for (std::size_t number = 0; number < groups.size(); ++number) {
    std::vector<Member*>& given = loadings[number].given;
    std::erase_if(given, [&](const Member* member) { return !state_->owns(*member); });
    provide_state(groups[number], given);
  }
  std::map<std::string, const Member*> compact;
  NamedTensors targets = held_state(*state_, compact);
  for (const auto& [key, member] : compact) targets.erase(key);
  const std::vector<std::pair<Tensor, Tensor>> copies = plan_copies(targets, values);
  for (const auto& [key, member] : compact) {
    if (values.contains(key)) set_remainders(*member, values.at(key));
  }
  for (const auto& [target, value] : copies) target.copy_(value);
  // Compiled functions hold the state's storage, so it is cleared and not dropped.
  for (std::size_t number = 0; number < groups.size(); ++number) {
    reset_state(groups[number], loadings[number].absent);
  }
}

const Optimizer& Optimizer::to(Device device) const {
  require_whole("to", *state_, "move it before shard_state");
  require<UnsupportedError>(
      std::ranges::none_of(state_->groups, &Group::compacts_masters),
      "to: the optimizer's masters are compact; move it before compact_masters");
  List tensors;
  for (const auto& [name, tensor] : state_dict()) tensors.push_back(tensor);
  move_all(tensors, device);
  return *this;
}

}  // namespace tenslet::optim
