// Registering, finding and replacing the members of a module.
#include "nn/members.hpp"

#include <algorithm>
#include <set>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "nn/projection.hpp"
#include "tensor/effect_recorder.hpp"

namespace tenslet::nn {

bool same_view(const Tensor& a, const Tensor& b) {
  return storage_of(a) == storage_of(b) && view_of(a).offset == view_of(b).offset &&
         view_of(a).layout == view_of(b).layout;
}

Tensor owner_of(const Tensor& parameter) {
  Tensor owner = parameter;
  while (is_float(owner.dtype()) && owner.state().base != nullptr)
    owner = Tensor(owner.state().base);
  return owner;
}

namespace {

/// Makes a float tensor a leaf, unless it is one or views one, frozen or not.
Tensor as_parameter(const std::string& name, const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return tensor;
  const Role role = owner_of(tensor).state().role;
  if (role == Role::constant) return tensor.set_requires_grad();
  require(role != Role::computed,
          "add_parameter: '{}' was computed from a tensor that requires a gradient, so it would "
          "get none itself; detach it",
          name);
  // A view of a parameter is tied to it, even if it was made with gradients disabled.
  tensor.state().is_detached = false;
  return tensor;
}

/// Leaves that view the same elements are one parameter, so the later become views of the first.
void tie_equal_views(const std::vector<Tensor>& handles) {
  std::map<const runtime::Storage*, std::vector<Tensor>> by_storage;
  for (const Tensor& handle : handles) {
    detail::TensorState& state = handle.state();
    if (state.base != nullptr || !is_float(handle.dtype())) continue;
    std::vector<Tensor>& earlier = by_storage[storage_of(handle)];
    const auto first = std::ranges::find_if(
        earlier, [&](const Tensor& other) { return same_view(handle, other); });
    if (first == earlier.end()) {
      earlier.push_back(handle);
    } else {
      state.base = first->state().shared_from_this();
      state.role = Role::constant;
    }
  }
}

/// If not, it has nothing to be tied to, and the tree need not be searched.
bool shares_storage(const Tensor& tensor) { return view_of(tensor).storage.use_count() > 1; }

bool is_used_by_trace(const Tensor& tensor) {
  const graph::Trace* trace = graph::Trace::current();
  return trace != nullptr &&
         std::ranges::any_of(trace->graph().buffers, [&](const graph::Buffer& buffer) {
           return buffer.storage.get() == storage_of(tensor);
         });
}

void require_buffer(const std::string& name, const Tensor& buffer) {
  require(buffer.defined(), "add_buffer: the tensor for '{}' is not defined", name);
  require(!buffer.requires_grad(), "add_buffer: '{}' requires a gradient; detach it", name);
}

}  // namespace

const std::shared_ptr<Slot>& Module::Members::slot(const std::string& name) {
  std::shared_ptr<Slot>& found = slots[name];
  if (!found) found = std::make_shared<Slot>(name);
  return found;
}

const Slot* Module::Members::find(const std::string& name) const {
  const auto found = slots.find(name);
  if (found == slots.end()) {
    revision.watch();
    return nullptr;
  }
  found->second->revision.watch();
  return found->second->is_filled() ? found->second.get() : nullptr;
}

void Module::Members::require_free(std::string_view operation, const std::string& name,
                                   bool may_replace) const {
  require(("." + name + ".").find("..") == std::string::npos,
          "{}: a name cannot be empty or have an empty part, but got '{}'", operation, name);
  const auto require_empty = [&](const auto found) {
    if (found == slots.end()) return;
    require(!found->second->is_filled(), "{}: the name '{}' is taken by '{}'", operation, name,
            found->first);
  };
  if (!may_replace) require_empty(slots.find(name));
  for (std::size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
    require_empty(slots.find(name.substr(0, dot)));
  }
  const std::string prefix = name + ".";
  for (auto below = slots.lower_bound(prefix);
       below != slots.end() && below->first.starts_with(prefix); ++below) {
    require_empty(below);
  }
}

std::vector<Tensor> Module::Members::tensors_in(const Slot& held) {
  if (held.module) return held.module->members_->handles(true);
  return held.tensor ? std::vector{*held.tensor} : std::vector<Tensor>();
}

void Module::Members::require_unused(const std::string& name) const {
  const EffectRecorder* recorder = EffectRecorder::current();
  const auto found = slots.find(name);
  if (recorder == nullptr || found == slots.end()) return;
  const Slot& held = *found->second;
  require<UnsupportedError>(
      held.traced_by != recorder->number() &&
          std::ranges::none_of(tensors_in(held), is_used_by_trace),
      "remove: a compiled function cannot replace or remove '{}' once it has used it, since each "
      "replay would use the old one again; change it in place, with copy_ or +=",
      name);
}

Slot& Module::Members::clear(const std::string& name) {
  const std::shared_ptr<Slot>& held = slot(name);
  if (!held->is_filled()) entries.push_back(held);
  for (const Tensor& tensor : tensors_in(*held)) view_of(tensor).storage->note_rebind();
  if (held->module) {
    for (const auto& [key, inner] : held->module->members_->slots) inner->revision.advance();
  }
  held->tensor.reset();
  held->revision.advance();
  revision.advance();
  return *held;
}

void Module::Members::put(const std::string& name, const Tensor& tensor, bool is_buffer,
                          bool is_persistent) {
  Slot& held = clear(name);
  held.is_persistent = is_persistent;
  held.tensor = tensor;
  held.is_buffer = is_buffer;
  held.module.reset();
  held.forward.reset();
  if (shares_storage(tensor)) tie_equal_views(handles());
}

void Module::Members::put(const std::string& name, std::shared_ptr<Module> module, Forward forward,
                          Rebuild rebuild) {
  auto shared = std::make_shared<const Forward>(std::move(forward));
  Slot& held = clear(name);
  // The old child is destroyed only once the tree is whole again, since that may run any code.
  held.module.swap(module);
  held.forward.swap(shared);
  held.rebuild = rebuild;
  if (std::ranges::any_of(tensors_in(held), shares_storage)) tie_equal_views(handles());
}

void Module::Members::remove(const std::string& name) {
  Slot& held = clear(name);
  const auto module = std::exchange(held.module, nullptr);
  const auto forward = std::exchange(held.forward, nullptr);
  std::erase(entries, slot(name));
}

bool Module::Members::contains(const Members& other) const {
  return this == &other || std::ranges::any_of(entries, [&](const std::shared_ptr<Slot>& entry) {
           return entry->module && entry->module->members_->contains(other);
         });
}

void Module::Members::collect(std::vector<Members*>& found) {
  if (std::ranges::find(found, this) != found.end()) return;
  found.push_back(this);
  for (const std::shared_ptr<Slot>& entry : entries) {
    if (entry->module) entry->module->members_->collect(found);
  }
}

std::vector<Tensor> Module::Members::handles(bool with_buffers) const {
  std::set<const detail::TensorState*> seen;
  std::vector<Tensor> found;
  walk([&](const std::string&, const Tensor& parameter, const Slot& held) {
    if (held.is_buffer && !with_buffers) return;
    for (const Tensor& handle : {owner_of(parameter), parameter}) {
      if (seen.insert(&handle.state()).second) found.push_back(handle);
    }
  });
  return found;
}

void Module::require_free(const char* operation, const std::string& name) const {
  members_->require_free(operation, name);
}

Tensor Module::add_parameter(const std::string& name, const Tensor& parameter) {
  require(parameter.defined(), "add_parameter: the tensor for '{}' is not defined", name);
  require_free("add_parameter", name);
  Tensor added = as_parameter(name, parameter);
  members_->put(name, added, false);
  return added;
}

Tensor Module::add_buffer(const std::string& name, const Tensor& buffer, bool persistent) {
  require_buffer(name, buffer);
  require_free("add_buffer", name);
  members_->put(name, buffer, true, persistent);
  return buffer;
}

Projection Module::add_projection(const std::string& prefix, const Tensor& weight,
                                  const std::optional<Tensor>& bias, Projection::Order order) {
  require(weight.rank() == 2, "add_projection: the weight must be a matrix, but is {}",
          weight.shape());
  const Shape outputs{weight.size(order == Projection::Order::in_out ? 1 : 0)};
  if (bias) {
    require(bias->shape() == outputs, "add_projection: weight {} needs a bias {}, but got {}",
            weight.shape(), outputs, bias->shape());
    require_free("add_projection", prefix + "bias");
  }
  add_parameter(prefix + "weight", weight);
  if (bias) add_parameter(prefix + "bias", *bias);
  Projection added;
  added.state_ = Projection::State::make(*this, prefix);
  added.state_->order = order;
  std::erase_if(members_->projections, [&](const auto& old) { return old->prefix == prefix; });
  members_->projections.push_back(added.state_);
  return added;
}

std::map<std::string, Projection> Module::projections() const {
  std::map<std::string, Projection> found;
  for (const std::shared_ptr<Projection::State>& state : members_->projections) {
    Projection projection;
    projection.state_ = state;
    if (state->weight.get()) found.emplace(state->prefix + "weight", projection);
  }
  for (const std::shared_ptr<Slot>& entry : members_->entries) {
    if (!entry->module) continue;
    for (const auto& [name, projection] : entry->module->projections()) {
      found.emplace(fmt::format("{}.{}", entry->name, name), projection);
    }
  }
  return found;
}

Child<> Module::child(const std::string& name) { return AnyChild(members_->slot(name)); }

Parameter Module::parameter(const std::string& name) {
  Parameter made;
  made.slot_ = members_->slot(name);
  return made;
}

void Module::replace_module(const std::string& name, const std::shared_ptr<Module>& layer,
                            Forward forward, Rebuild rebuild) {
  require(layer != nullptr && forward != nullptr, "add_module: the module for '{}' is null", name);
  require(!layer->members_->contains(*members_),
          "add_module: '{}' contains the module that it is added to", name);
  members_->require_free("add_module", name, true);
  members_->require_unused(name);
  members_->put(name, layer, std::move(forward), rebuild);
}

void Module::replace_tensor(const std::string& name, const Tensor& tensor) {
  require(tensor.defined(), "replace_tensor: the tensor for '{}' is not defined", name);
  members_->require_free("replace_tensor", name, true);
  members_->require_unused(name);
  const Slot& held = *members_->slot(name);
  const bool is_buffer = held.is_buffer;
  if (is_buffer) require_buffer(name, tensor);
  members_->put(name, is_buffer ? Tensor(tensor) : as_parameter(name, tensor), is_buffer,
                held.is_persistent);
}

std::vector<std::string> Module::member_names() const {
  members_->revision.watch();
  std::vector<std::string> names;
  names.reserve(members_->entries.size());
  for (const std::shared_ptr<Slot>& entry : members_->entries) names.push_back(entry->name);
  return names;
}

std::shared_ptr<Module> Module::find_module(const std::string& name) const {
  const Slot* found = members_->find(name);
  return found != nullptr ? found->module : nullptr;
}

Tensor Module::find_parameter(const std::string& name) const {
  const Slot* found = members_->find(name);
  return found != nullptr && !found->is_buffer ? found->tensor.value_or(Tensor()) : Tensor();
}

Tensor Module::find_buffer(const std::string& name) const {
  const Slot* found = members_->find(name);
  return found != nullptr && found->is_buffer ? found->tensor.value_or(Tensor()) : Tensor();
}

void Module::remove(const std::string& name) {
  const auto found = members_->slots.find(name);
  if (found == members_->slots.end() || !found->second->is_filled()) return;
  members_->require_unused(name);
  members_->remove(name);
}

}  // namespace tenslet::nn
