// What the copies of a Module share.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <tenslet/nn.hpp>

#include "tensor/journal.hpp"

namespace tenslet::nn {

struct [[gnu::visibility("hidden")]] Module::Members {
  struct Entry {
    std::string name;
    std::variant<Tensor, Module> value;
    /// Of a child: the same handle, with its derived type.
    std::shared_ptr<Module> whole{};
    bool is_buffer = false;
    /// Of a projection's weight.
    std::shared_ptr<Projection::State> projection{};
  };
  std::vector<Entry> entries;
  Mode is_training{true};

  void require_free(std::string_view operation, const std::string& name) const;
  void add(Entry added);
  bool contains(const Members& other) const;

  /// Calls visit(name, tensor, is_buffer) under every name in the tree, in the order of
  /// registration.
  template <class Visit>
  void walk(const Visit& visit, const std::string& prefix = "") const {
    for (const Entry& entry : entries) {
      if (const Tensor* parameter = std::get_if<Tensor>(&entry.value)) {
        visit(prefix + entry.name, *parameter, entry.is_buffer);
      } else {
        std::get<Module>(entry.value).members_->walk(visit, prefix + entry.name + ".");
      }
    }
  }

  /// Appends each module of the tree that is not in `found` yet.
  void collect(std::vector<Members*> & found);

  /// Each handle once, and the leaves that any of them are views of. Several of them may view the
  /// same elements.
  std::vector<Tensor> handles(bool with_buffers = false) const;
};

}  // namespace tenslet::nn
