// Copies of tensors and modules that share nothing with the originals.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>

#include <tenslet/export.hpp>
#include <tenslet/module.hpp>

namespace tenslet::nn {

/// `deepcopy` without its types. What it is given twice is copied once, so tied weights and shared
/// layers are tied and shared among the copies.
class TENSLET_API Copier {
 public:
  /// For a language binding: registers its own copy of a child with `parent`, or returns false.
  using CopyChild =
      std::function<bool(Module& parent, const std::string& name, const Module& child)>;

  Copier();
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier();

  /// With the same layout and `requires_grad`, but no gradient. All of its storage is copied, so
  /// that views stay views. Throws ArgumentError for a tensor that has a history.
  Tensor copy(const Tensor& tensor);

  /// Gives `target`, which is what `rebuilt` made of `source`, copies of all its members in place
  /// of its own. Throws as `deepcopy` does.
  void copy_members(const Module& source, Module* target, const CopyChild& copy_child = {});

 private:
  struct State;

  void copy_projections(const Module& source, Module& target);
  void renew_promises();

  std::unique_ptr<State> state_;
};

/// A copy of a tree with its own parameters, buffers, options and modes, and with no gradients.
///
/// The library's layers can be copied. A type of your own can be if it refers to its members by
/// `Child`, `Parameter` and `Projection` alone, and says how another like it is made: by an
/// `options()` that its constructor takes, or by a const `rebuild()` that returns one. For any
/// other type in the tree, this throws UnsupportedError.
template <std::derived_from<Module> Layer>
Layer deepcopy(const Layer& layer) {
  const std::shared_ptr<Layer> copy = rebuilt(layer);
  Copier().copy_members(layer, copy.get());
  return *copy;
}

}  // namespace tenslet::nn
