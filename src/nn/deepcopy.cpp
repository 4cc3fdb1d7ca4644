#include <algorithm>
#include <map>

#include <tenslet/deepcopy.hpp>

#include "base/check.hpp"
#include "nn/members.hpp"
#include "nn/projection.hpp"

namespace tenslet::nn {

/// The originals are held too, so that nothing else takes their addresses.
struct [[gnu::visibility("hidden")]] Copier::State {
  struct Layer {
    std::shared_ptr<Module> module;
    Forward forward;
  };

  std::map<std::shared_ptr<runtime::Storage>, std::shared_ptr<runtime::Storage>> storages;
  std::map<std::shared_ptr<detail::TensorState>, Tensor> tensors;
  std::map<std::shared_ptr<Module::Members>, Layer> layers;
  std::map<std::shared_ptr<Module::Members>, LayerNorm> norms;
  std::map<std::shared_ptr<Projection::State>, Projection> projections;
  /// The projections whose copies still lack their `bound_input`.
  std::vector<std::shared_ptr<Projection::State>> promised;
};

Copier::Copier() : state_(std::make_unique<State>()) {}

Copier::~Copier() = default;

Tensor Copier::copy(const Tensor& tensor) {
  const std::shared_ptr<detail::TensorState> original = tensor.state().shared_from_this();
  if (const auto found = state_->tensors.find(original); found != state_->tensors.end()) {
    return found->second;
  }
  const Tensor owner = original->is_detached ? tensor : owner_of(tensor);
  // A view of a leaf has a history too, which is of use only beside the copy of that leaf.
  const bool has_copied_owner = state_->tensors.contains(owner.state().shared_from_this());
  require(owner.is_leaf() && (tensor.is_leaf() || has_copied_owner),
          "deepcopy: this tensor {} has a history, which cannot be copied; detach it, or clone it",
          tensor.shape());
  std::shared_ptr<runtime::Storage>& storage = state_->storages[original->view.storage];
  if (!storage) storage = copy_storage(tensor);
  const Tensor made = same_view_in(storage, tensor);
  if (&owner.state() == original.get()) {
    made.state().role = original->role == Role::frozen ? Role::frozen : Role::constant;
    made.set_requires_grad(tensor.requires_grad());
  } else {
    made.state().base = copy(owner).state().shared_from_this();
    made.state().is_strided = original->is_strided;
  }
  return state_->tensors[original] = made;
}

void Copier::copy_members(const Module& source, Module* target, const CopyChild& copy_child) {
  const auto require_copyable = [&](bool is_copyable) {
    require<UnsupportedError>(is_copyable,
                              "deepcopy: cannot copy a {}, which has no options() or rebuild(), or "
                              "holds members other than by name; make another, and use "
                              "load_state_dict",
                              name_of(typeid(source)));
  };
  require_copyable(target != nullptr);
  std::vector<std::weak_ptr<detail::TensorState>> placeholders;
  for (const Tensor& handle : target->members_->handles(true)) {
    placeholders.push_back(handle.state().weak_from_this());
  }
  for (const std::string& name : target->member_names()) target->remove(name);
  // A field that still holds one of them would not follow the replacement.
  require_copyable(
      std::ranges::all_of(placeholders, [](const auto& old) { return old.expired(); }));

  Module::Members& members = *target->members_;
  members.is_training.set(source.is_training());
  for (const std::string& name : source.member_names()) {
    const Slot& held = *source.members_->slots.at(name);
    if (held.tensor) {
      if (!held.tensor->is_leaf()) copy(owner_of(*held.tensor));
      members.put(name, copy(*held.tensor), held.is_buffer, held.is_persistent);
      continue;
    }
    if (copy_child && copy_child(*target, name, *held.module)) continue;
    State::Layer& layer = state_->layers[held.module->members_];
    if (!layer.module) {
      if (held.rebuild != nullptr)
        std::tie(layer.module, layer.forward) = held.rebuild(*held.module);
      copy_members(*held.module, layer.module.get(), copy_child);
    }
    members.put(name, layer.module, layer.forward, held.rebuild);
  }
  if (const auto* norm = dynamic_cast<const LayerNorm*>(target)) {
    state_->norms.emplace(source.members_, *norm);
  }
  copy_projections(source, *target);
  renew_promises();
}

void Copier::copy_projections(const Module& source, Module& target) {
  for (const std::shared_ptr<Projection::State>& from : source.members_->projections) {
    auto& own = target.members_->projections;
    const auto found = std::ranges::find(own, from->prefix, &Projection::State::prefix);
    Projection made;
    made.state_ = found != own.end()
                      ? *found
                      : own.emplace_back(Projection::State::make(target, from->prefix));
    made.state_->order = from->order;
    made.state_->parts_shape = from->parts_shape;
    made.state_->parts = from->parts;
    for (Projection::State::Part& part : made.state_->parts) {
      for (Parameter* member : {&part.data, &part.columns}) {
        if (member->slot_) *member = target.parameter(member->slot_->name);
      }
    }
    state_->projections.emplace(from, made);
    if (from->bound() != nullptr) state_->promised.push_back(from);
  }
}

/// A promise rests on two other layers, which may be copied later, or never.
void Copier::renew_promises() {
  std::erase_if(state_->promised, [&](const std::shared_ptr<Projection::State>& from) {
    const Projection::State::Source& promise = *from->bound();
    const auto norm = state_->norms.find(promise.norm.members_);
    const auto previous = state_->projections.find(promise.previous.state_);
    if (norm == state_->norms.end() || previous == state_->projections.end()) return false;
    state_->projections.at(from).bound_input(norm->second, previous->second, promise.gain);
    return true;
  });
}

}  // namespace tenslet::nn
