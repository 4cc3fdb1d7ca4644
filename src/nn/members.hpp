// What the copies of a Module share.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/nn.hpp>

#include "tensor/state.hpp"
#include "tensor/watched.hpp"

namespace tenslet::nn {

/// It holds a tensor, a module or nothing, and lasts while a Child or a Parameter refers to it.
struct Slot {
  explicit Slot(std::string own_name) : name(std::move(own_name)) {}

  bool is_filled() const { return tensor || module; }

  std::string name;
  std::optional<Tensor> tensor;
  bool is_buffer = false;
  /// False for a buffer that `state_dict` leaves out.
  bool is_persistent = true;
  std::shared_ptr<Module> module;
  /// A call holds it, so that a child may replace itself while it runs.
  std::shared_ptr<const Forward> forward;
  /// Null for a child that only a language binding can copy.
  Rebuild rebuild = nullptr;
  /// Advances when the slot is filled or emptied, and when its module leaves a parent.
  Revision revision;
  /// The number of the last recorder under which its module ran.
  std::atomic<std::uint64_t> traced_by = 0;
};

struct [[gnu::visibility("hidden")]] Module::Members {
  /// The filled slots, in the order of registration.
  std::vector<std::shared_ptr<Slot>> entries;
  /// Those too that are empty, but referred to.
  std::map<std::string, std::shared_ptr<Slot>> slots;
  std::vector<std::shared_ptr<Projection::State>> projections;
  /// Advances when `entries` changes.
  Revision revision;
  Watched<bool> is_training{true};

  /// Makes the slot if there is none.
  const std::shared_ptr<Slot>& slot(const std::string& name);
  /// Null unless it is filled. A trace then depends on the answer.
  const Slot* find(const std::string& name) const;

  /// Unless `may_replace`, the name itself must be free too.
  void require_free(std::string_view operation, const std::string& name, bool may_replace = false)
      const;
  /// Throws if the present trace has used what the name holds.
  void require_unused(const std::string& name) const;

  /// These take the place of what the name holds. They check nothing.
  void put(const std::string& name, const Tensor& tensor, bool is_buffer,
           bool is_persistent = true);
  void put(const std::string& name, std::shared_ptr<Module> module, Forward forward,
           Rebuild rebuild);
  void remove(const std::string& name);

  bool contains(const Members& other) const;

  /// Calls visit(name, tensor, slot) under every name in the tree, in the order of
  /// registration.
  template <class Visit>
  void walk(const Visit& visit, const std::string& prefix = "") const {
    revision.watch();
    for (const std::shared_ptr<Slot>& entry : entries) {
      if (const std::optional<Tensor>& tensor = entry->tensor) {
        visit(prefix + entry->name, *tensor, *entry);
      } else {
        entry->module->members_->walk(visit, prefix + entry->name + ".");
      }
    }
  }

  /// Appends each module of the tree that is not in `found` yet.
  void collect(std::vector<Members*> & found);

  /// Each handle once, and the leaves that any of them are views of. Several of them may view the
  /// same elements.
  std::vector<Tensor> handles(bool with_buffers = false) const;

 private:
  static std::vector<Tensor> tensors_in(const Slot& held);
  /// Empties the slot, makes the plans that used it stale, and lists it among the entries.
  Slot& clear(const std::string& name);
};

inline const runtime::Storage* storage_of(const Tensor& tensor) {
  return view_of(tensor).storage.get();
}

/// As it is written in the source.
std::string name_of(const std::type_info& type);

bool same_view(const Tensor& a, const Tensor& b);

/// The tensor that receives a parameter's gradient: itself, unless it is a view of another.
Tensor owner_of(const Tensor& parameter);

}  // namespace tenslet::nn
