// The tree of parameters, and what is done to all of them at once.
#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <variant>

#include <tenslet/nn.hpp>

#include "base/check.hpp"
#include "tensor/state.hpp"

namespace tenslet::nn {
namespace {

const runtime::Storage* storage_of(const Tensor& tensor) { return view_of(tensor).storage.get(); }

bool same_view(const Tensor& a, const Tensor& b) {
  return storage_of(a) == storage_of(b) && view_of(a).offset == view_of(b).offset &&
         view_of(a).layout == view_of(b).layout;
}

/// Whether `name` is `ancestor`, or lies beneath it in the tree.
bool is_within(const std::string& name, const std::string& ancestor) {
  return (name + ".").starts_with(ancestor + ".");
}

/// Converts views of one storage into the same views of another, so that they still share elements.
template <class Target>
std::vector<Tensor> convert_together(const std::vector<Tensor>& views, Target target) {
  if (views.size() == 1) return {views.front().to(target)};
  const auto element_bytes = static_cast<std::int64_t>(size_of(views.front().dtype()));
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
  std::map<const runtime::Storage*, std::vector<Tensor>> by_storage;
  for (const Tensor& parameter : parameters) by_storage[storage_of(parameter)].push_back(parameter);

  // Everything that can fail comes before the first change.
  std::vector<std::pair<Tensor, Tensor>> changes;
  for (const auto& [storage, views] : by_storage) {
    const std::vector<Tensor> converted = convert_together(views, target);
    for (std::size_t at = 0; at < views.size(); ++at)
      changes.emplace_back(views[at], converted[at]);
  }
  for (const auto& [parameter, converted] : changes) parameter.set_data(converted);
}

void require_match(const NamedTensors& parameters, const NamedTensors& values) {
  const auto is_fp8 = [](DType dtype) { return dtype == float8_e4m3 || dtype == float8_e5m2; };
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
      faults += fmt::format("\n  uncastable: {} is {}, but should be {}", name, value.dtype(),
                            parameter.dtype());
    }
  }
  require(faults.empty(), "load_state_dict: the keys do not match the module's:{}", faults);
}

}  // namespace

struct Module::Members {
  struct Entry {
    std::string name;
    std::variant<Tensor, Module> value;
    /// Of a child: the same handle, with its derived type.
    std::shared_ptr<Module> whole{};
  };
  std::vector<Entry> entries;

  void add(std::string_view operation, Entry added) {
    require(("." + added.name + ".").find("..") == std::string::npos,
            "{}: a name cannot be empty or have an empty part, but got '{}'", operation,
            added.name);
    for (const Entry& entry : entries) {
      require(!is_within(added.name, entry.name) && !is_within(entry.name, added.name),
              "{}: the name '{}' is taken by '{}'", operation, added.name, entry.name);
    }
    entries.push_back(std::move(added));
  }

  bool contains(const Members& other) const {
    return this == &other || std::ranges::any_of(entries, [&](const Entry& entry) {
             const Module* child = std::get_if<Module>(&entry.value);
             return child && child->members_->contains(other);
           });
  }

  /// Calls visit(name, parameter) under every name in the tree, in the order of registration.
  template <class Visit>
  void walk(const Visit& visit, const std::string& prefix = "") const {
    for (const Entry& entry : entries) {
      if (const Tensor* parameter = std::get_if<Tensor>(&entry.value)) {
        visit(prefix + entry.name, *parameter);
      } else {
        std::get<Module>(entry.value).members_->walk(visit, prefix + entry.name + ".");
      }
    }
  }

  /// Each handle once. Several of them may view the same elements.
  std::vector<Tensor> handles() const {
    std::set<const detail::TensorState*> seen;
    std::vector<Tensor> found;
    walk([&](const std::string&, const Tensor& parameter) {
      if (seen.insert(&parameter.state()).second) found.push_back(parameter);
    });
    return found;
  }
};

Module::Module() : members_(std::make_shared<Members>()) {}

Module::~Module() = default;

Tensor Module::add_parameter(const std::string& name, const Tensor& parameter) {
  require(parameter.defined(), "add_parameter: the tensor for '{}' is not defined", name);
  members_->add("add_parameter", {name, parameter});
  return parameter;
}

void Module::add_child(const std::string& name, const std::shared_ptr<Module>& child) {
  require(!child->members_->contains(*members_),
          "add_module: '{}' contains the module that it is added to", name);
  members_->add("add_module", {name, *child, child});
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
  std::erase_if(members_->entries, [&](const Members::Entry& entry) { return entry.name == name; });
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> distinct;
  for (const Tensor& handle : members_->handles()) {
    const auto is_same = [&](const Tensor& other) { return same_view(handle, other); };
    if (std::ranges::none_of(distinct, is_same)) distinct.push_back(handle);
  }
  return distinct;
}

NamedTensors Module::state_dict() const {
  NamedTensors named;
  members_->walk(
      [&](const std::string& name, const Tensor& parameter) { named.emplace(name, parameter); });
  return named;
}

void Module::load_state_dict(const NamedTensors& values) {
  const NamedTensors parameters = state_dict();
  require_match(parameters, values);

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
  require(is_float(dtype), "to: a module's dtype must be float32, float16 or bfloat16, but got {}",
          dtype);
  std::vector<Tensor> handles = members_->handles();
  std::erase_if(handles, [&](const Tensor& parameter) {
    return parameter.dtype() == dtype ||
           !(is_float(parameter.dtype()) || parameter.dtype() == float64);
  });
  convert(handles, dtype);
  return *this;
}

Module& Module::to(Device device) {
  std::vector<Tensor> handles = members_->handles();
  std::erase_if(handles, [&](const Tensor& parameter) { return parameter.device() == device; });
  convert(handles, device);
  return *this;
}

}  // namespace tenslet::nn
