// What is done to all the parameters of a tree at once.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include <tenslet/nn.hpp>

#include "base/check.hpp"
#include "nn/members.hpp"
#include "tensor/state.hpp"

namespace tenslet::nn {
namespace {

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

IncompatibleKeys match(const NamedTensors& parameters, const NamedTensors& values, bool strict) {
  const auto is_given = [&](const Tensor& parameter) {
    return std::ranges::any_of(parameters, [&](const auto& other) {
      return same_view(parameter, other.second) && values.contains(other.first);
    });
  };

  IncompatibleKeys keys;
  std::string faults;
  for (const auto& [name, parameter] : parameters) {
    if (values.contains(name) || is_given(parameter)) continue;
    keys.missing_keys.push_back(name);
    if (strict) faults += "\n  missing: " + name;
  }
  for (const auto& [name, value] : values) {
    const auto found = parameters.find(name);
    if (found == parameters.end()) {
      keys.unexpected_keys.push_back(name);
      if (strict) faults += "\n  extra: " + name;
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
  return keys;
}

}  // namespace

Module::Module() : members_(std::make_shared<Members>()) {}

Module::~Module() = default;

NamedTensors Module::state_dict() const {
  NamedTensors named;
  members_->walk([&](const std::string& name, const Tensor& tensor, const Slot& held) {
    if (held.is_persistent) named.emplace(name, tensor);
  });
  return named;
}

IncompatibleKeys Module::load_state_dict(const NamedTensors& values, bool strict) {
  const NamedTensors parameters = state_dict();
  IncompatibleKeys keys = match(parameters, values, strict);
  const NoGradScope no_grad;

  std::set<const void*> overwritten;
  for (const auto& [name, parameter] : parameters)
    overwritten.insert(storage_of(parameter)->region());
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [name, value] : values) {
    if (!parameters.contains(name)) continue;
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
  return keys;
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
  members_->revision.watch();
  for (const std::shared_ptr<Slot>& entry : members_->entries) {
    if (entry->module) entry->module->train(training);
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
