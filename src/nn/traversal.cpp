// Listing the members of a tree.
#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/check.hpp"
#include "nn/members.hpp"

namespace tenslet::nn {
namespace {

/// Named tensors, of which those that view the same elements are listed once.
class Distinct {
 public:
  void add(const std::string& name, const Tensor& tensor) {
    std::vector<Tensor>& neighbours = by_storage_[storage_of(tensor)];
    const auto is_same = [&](const Tensor& other) { return same_view(tensor, other); };
    if (std::ranges::any_of(neighbours, is_same)) return;
    neighbours.push_back(tensor);
    listed.emplace_back(name, tensor);
  }

  Named<Tensor> listed;

 private:
  std::map<const runtime::Storage*, std::vector<Tensor>> by_storage_;
};

}  // namespace

Named<Tensor> Module::named_parameters(bool recurse) const {
  Distinct distinct;
  members_->walk([&](const std::string& name, const Tensor& tensor, const Slot& held) {
    if (!held.is_buffer && (recurse || name == held.name)) distinct.add(name, owner_of(tensor));
  });
  return std::move(distinct.listed);
}

Named<Tensor> Module::named_buffers(bool recurse) const {
  Distinct distinct;
  members_->walk([&](const std::string& name, const Tensor& tensor, const Slot& held) {
    if (held.is_buffer && (recurse || name == held.name)) distinct.add(name, tensor);
  });
  return std::move(distinct.listed);
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : named_parameters()) tensors.push_back(tensor);
  return tensors;
}

Named<Module*> Module::named_children() const {
  members_->revision.watch();
  Named<Module*> children;
  std::set<const Members*> seen;
  for (const std::shared_ptr<Slot>& entry : members_->entries) {
    if (entry->module && seen.insert(entry->module->members_.get()).second) {
      children.emplace_back(entry->name, entry->module.get());
    }
  }
  return children;
}

Named<Module*> Module::named_modules() {
  Named<Module*> found;
  std::set<const Members*> seen;
  for (Named<Module*> waiting{{"", this}}; !waiting.empty();) {
    const auto [path, module] = std::move(waiting.back());
    waiting.pop_back();
    if (!seen.insert(module->members_.get()).second) continue;
    found.emplace_back(path, module);
    const Named<Module*> children = module->named_children();
    for (const auto& [name, child] : children | std::views::reverse) {
      waiting.emplace_back(path.empty() ? name : fmt::format("{}.{}", path, name), child);
    }
  }
  return found;
}

Module& Module::get_submodule(const std::string& path) {
  Module* module = this;
  // A member's own name may have dots.
  for (std::size_t start = 0, end = 0; start < path.size(); ++end) {
    require(end <= path.size(),
            "get_submodule: there is no module '{}', since '{}' has no child '{}'", path,
            path.substr(0, std::max<std::size_t>(start, 1) - 1), path.substr(start));
    end = std::min(path.find('.', end), path.size());
    if (const std::shared_ptr<Module> next = module->find_module(path.substr(start, end - start))) {
      module = next.get();
      start = end + 1;
    }
  }
  return *module;
}

Module& Module::apply(const std::function<void(Module&)>& function) {
  // Holding a child lets `function` replace it.
  for (const auto& [name, unused] : named_children()) {
    if (const std::shared_ptr<Module> held = find_module(name)) held->apply(function);
  }
  function(*this);
  return *this;
}

}  // namespace tenslet::nn
