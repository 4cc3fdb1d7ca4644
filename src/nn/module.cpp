// The tree of parameters, and what is done to all of them at once.
#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <variant>

#include <tenslet/nn.hpp>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "nn/members.hpp"
#include "nn/projection.hpp"
#include "tensor/state.hpp"

namespace tenslet::nn {
namespace {

const runtime::Storage* storage_of(const Tensor& tensor) { return view_of(tensor).storage.get(); }

bool same_view(const Tensor& a, const Tensor& b) {
  return storage_of(a) == storage_of(b) && view_of(a).offset == view_of(b).offset &&
         view_of(a).layout == view_of(b).layout;
}

/// The tensor that receives a parameter's gradient: itself, unless it is a view of another.
Tensor owner_of(const Tensor& parameter) {
  Tensor owner = parameter;
  while (is_float(owner.dtype()) && owner.state().base != nullptr)
    owner = Tensor(owner.state().base);
  return owner;
}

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
  tensor.state().is_cut = false;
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

/// Whether `name` is `ancestor`, or lies beneath it in the tree.
bool is_within(const std::string& name, const std::string& ancestor) {
  return (name + ".").starts_with(ancestor + ".");
}

/// Converts views of one storage into the same views of another, so that they still share elements.
template <class Target>
std::vector<Tensor> convert_together(const std::vector<Tensor>& views, Target target) {
  const Tensor& first = views.front();
  const auto element_bytes = static_cast<std::int64_t>(size_of(first.dtype()));
  // A view without gaps keeps its order in memory, as channels-last weights must.
  const bool is_permuted = !first.is_contiguous() &&
                           view_of(first).layout.extent_bytes() == first.numel() * element_bytes;
  if (views.size() == 1 && !is_permuted) return {first.to(target)};
  const auto start = [&](const Tensor& view) { return view_of(view).offset / element_bytes; };
  const Tensor& lowest = *std::ranges::min_element(views, {}, start);
  std::int64_t length = 0;
  for (const Tensor& view : views) {
    const std::int64_t extent = view_of(view).layout.extent_bytes() / element_bytes;
    length = std::max(length, start(view) - start(lowest) + extent);
  }
  const Tensor whole = lowest.as_strided({length}, {1}).to(target);
  std::vector<Tensor> converted;
  converted.reserve(views.size());
  for (const Tensor& view : views) {
    converted.push_back(
        whole.as_strided(view.shape(), view.strides(), start(view) - start(lowest)));
  }
  return converted;
}

template <class Target>
void convert(const std::vector<Tensor>& parameters, Target target) {
  const NoGradScope no_grad;
  std::map<const runtime::Storage*, std::vector<Tensor>> by_storage;
  for (const Tensor& parameter : parameters) by_storage[storage_of(parameter)].push_back(parameter);

  // Everything that can fail comes before the first change.
  std::vector<std::pair<Tensor, Tensor>> changes;
  for (const auto& [storage, views] : by_storage) {
    const std::vector<Tensor> converted = convert_together(views, target);
    for (std::size_t at = 0; at < views.size(); ++at)
      changes.emplace_back(views[at], converted[at]);
  }
  std::vector<std::pair<Tensor, Tensor>> gradients;
  for (const Tensor& parameter : parameters) {
    const Tensor gradient = parameter.grad();
    if (gradient.defined()) gradients.emplace_back(parameter, gradient.to(target));
  }
  for (const auto& [parameter, converted] : changes) parameter.set_data(converted);
  for (const auto& [parameter, gradient] : gradients) parameter.set_grad(gradient);
}

bool is_used_by_trace(const Tensor& tensor) {
  const graph::Trace* trace = graph::Trace::current();
  return trace != nullptr &&
         std::ranges::any_of(trace->graph().buffers, [&](const graph::Buffer& buffer) {
           return buffer.storage.get() == storage_of(tensor);
         });
}

void require_match(const NamedTensors& parameters, const NamedTensors& values) {
  const auto is_given = [&](const Tensor& parameter) {
    return std::ranges::any_of(parameters, [&](const auto& other) {
      return same_view(parameter, other.second) && values.contains(other.first);
    });
  };

  std::string faults;
  for (const auto& [name, parameter] : parameters) {
    if (!values.contains(name) && !is_given(parameter)) faults += "\n  missing: " + name;
  }
  for (const auto& [name, value] : values) {
    const auto found = parameters.find(name);
    if (found == parameters.end()) {
      faults += "\n  extra: " + name;
      continue;
    }
    const Tensor& parameter = found->second;
    if (value.shape() != parameter.shape()) {
      faults += fmt::format("\n  misshapen: {} is {}, but should be {}", name, value.shape(),
                            parameter.shape());
    } else if (value.dtype() != parameter.dtype() &&
               (is_fp8(value.dtype()) || is_fp8(parameter.dtype()))) {
      // A plain cast would lose the scale.
      faults += fmt::format("\n  uncastable: {} is {}, but should be {}; {}", name, value.dtype(),
                            parameter.dtype(),
                            is_fp8(value.dtype()) ? "call to_fp8 first" : "load before to_fp8");
    }
  }
  require(faults.empty(), "load_state_dict: the keys do not match the module's:{}", faults);
}

}  // namespace

void Module::Members::require_free(std::string_view operation, const std::string& name) const {
  require(("." + name + ".").find("..") == std::string::npos,
          "{}: a name cannot be empty or have an empty part, but got '{}'", operation, name);
  for (const Entry& entry : entries) {
    require(!is_within(name, entry.name) && !is_within(entry.name, name),
            "{}: the name '{}' is taken by '{}'", operation, name, entry.name);
  }
}

void Module::Members::add(Entry added) {
  entries.push_back(std::move(added));
  tie_equal_views(handles());
}

bool Module::Members::contains(const Members& other) const {
  return this == &other || std::ranges::any_of(entries, [&](const Entry& entry) {
           const Module* child = std::get_if<Module>(&entry.value);
           return child && child->members_->contains(other);
         });
}

void Module::Members::collect(std::vector<Members*>& found) {
  if (std::ranges::find(found, this) != found.end()) return;
  found.push_back(this);
  for (Entry& entry : entries) {
    if (Module* child = std::get_if<Module>(&entry.value)) child->members_->collect(found);
  }
}

std::vector<Tensor> Module::Members::handles(bool with_buffers) const {
  std::set<const detail::TensorState*> seen;
  std::vector<Tensor> found;
  walk([&](const std::string&, const Tensor& parameter, bool is_buffer) {
    if (is_buffer && !with_buffers) return;
    for (const Tensor& handle : {owner_of(parameter), parameter}) {
      if (seen.insert(&handle.state()).second) found.push_back(handle);
    }
  });
  return found;
}

Module::Module() : members_(std::make_shared<Members>()) {}

Module::~Module() = default;

Tensor Module::add_parameter(const std::string& name, const Tensor& parameter) {
  require(parameter.defined(), "add_parameter: the tensor for '{}' is not defined", name);
  members_->require_free("add_parameter", name);
  Tensor added = as_parameter(name, parameter);
  members_->add({name, added});
  return added;
}

Tensor Module::add_buffer(const std::string& name, const Tensor& buffer) {
  require(buffer.defined(), "add_buffer: the tensor for '{}' is not defined", name);
  require(!buffer.requires_grad(), "add_buffer: '{}' requires a gradient; detach it", name);
  members_->require_free("add_buffer", name);
  members_->add({.name = name, .value = buffer, .is_buffer = true});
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
    members_->require_free("add_projection", prefix + "bias");
  }
  Projection added;
  added.state_ = std::make_shared<Projection::State>(
      Projection::State{add_parameter(prefix + "weight", weight), bias, order});
  members_->entries.back().projection = added.state_;
  if (bias) add_parameter(prefix + "bias", *bias);
  return added;
}

void Module::add_child(const std::string& name, const std::shared_ptr<Module>& child) {
  require(!child->members_->contains(*members_),
          "add_module: '{}' contains the module that it is added to", name);
  members_->require_free("add_module", name);
  members_->add({name, *child, child});
}

std::vector<std::string> Module::member_names() const {
  std::vector<std::string> names;
  for (const Members::Entry& entry : members_->entries) names.push_back(entry.name);
  return names;
}

std::shared_ptr<Module> Module::find_module(const std::string& name) const {
  const auto found = std::ranges::find(members_->entries, name, &Members::Entry::name);
  return found != members_->entries.end() ? found->whole : nullptr;
}

void Module::remove(const std::string& name) {
  const auto found = std::ranges::find(members_->entries, name, &Members::Entry::name);
  if (found == members_->entries.end()) return;
  const Module* child = std::get_if<Module>(&found->value);
  const std::vector<Tensor> leaving =
      child ? child->members_->handles(true) : std::vector{std::get<Tensor>(found->value)};
  require<UnsupportedError>(
      std::ranges::none_of(leaving, is_used_by_trace),
      "remove: a compiled function cannot replace or remove '{}' once it has used it, since each "
      "replay would use the old one again; change it in place, with copy_ or +=",
      name);
  // Plans that use them are stale.
  for (const Tensor& tensor : leaving) view_of(tensor).storage->note_rebind();
  members_->entries.erase(found);
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> distinct;
  for (const Tensor& handle : members_->handles()) {
    if (&owner_of(handle).state() != &handle.state()) continue;
    const auto is_same = [&](const Tensor& other) { return same_view(handle, other); };
    if (std::ranges::none_of(distinct, is_same)) distinct.push_back(handle);
  }
  return distinct;
}

NamedTensors Module::state_dict() const {
  NamedTensors named;
  members_->walk(
      [&](const std::string& name, const Tensor& tensor, bool) { named.emplace(name, tensor); });
  return named;
}

void Module::load_state_dict(const NamedTensors& values) {
  const NamedTensors parameters = state_dict();
  require_match(parameters, values);
  const NoGradScope no_grad;

  std::set<const void*> overwritten;
  for (const auto& [name, parameter] : parameters)
    overwritten.insert(storage_of(parameter)->region());
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [name, value] : values) {
    const Tensor& parameter = parameters.at(name);
    if (same_view(value, parameter)) continue;
    // Values cross devices one at a time, which spares a second copy of the model. Asking for the
    // room now leaves it with the allocator, so that a lack of it shows before the first change.
    if (value.device() != parameter.device())
      empty(value.shape(), value.dtype(), parameter.device());
    // A value may itself be a parameter, as when two are swapped.
    const bool is_overwritten = overwritten.contains(storage_of(value)->region());
    copies.emplace_back(parameter, is_overwritten ? value.clone() : value);
  }
  for (const auto& [parameter, value] : copies) parameter.copy_(value);
}

Module& Module::to(DType dtype) {
  require(is_float(dtype),
          "to: a module's dtype must be float32, float16 or bfloat16, but got {}{}", dtype,
          is_fp8(dtype) ? "; to_fp8 converts its linear layers" : "");
  std::vector<Tensor> handles = members_->handles();
  std::erase_if(handles, [&](const Tensor& parameter) {
    return parameter.dtype() == dtype ||
           !(is_float(parameter.dtype()) || parameter.dtype() == float64);
  });
  convert(handles, dtype);
  return *this;
}

Module& Module::to(Device device) {
  std::vector<Tensor> handles = members_->handles(true);
  std::erase_if(handles, [&](const Tensor& parameter) { return parameter.device() == device; });
  convert(handles, device);
  return *this;
}

Module& Module::train(bool training) {
  members_->is_training.set(training);
  for (Members::Entry& entry : members_->entries) {
    if (Module* child = std::get_if<Module>(&entry.value)) child->train(training);
  }
  return *this;
}

bool Module::is_training() const { return members_->is_training.get(); }

Module& Module::set_requires_grad(bool requires_grad) {
  for (const Tensor& parameter : parameters()) {
    if (is_float(parameter.dtype())) parameter.set_requires_grad(requires_grad);
  }
  return *this;
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

}  // namespace tenslet::nn
