// Converting the projections of a tree of modules to FP8.
#include <algorithm>
#include <map>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "nn/members.hpp"
#include "nn/projection.hpp"
#include "runtime/overlap.hpp"
#include "tensor/state.hpp"

namespace tenslet::nn {
namespace {

/// For two views of one storage.
bool share_elements(const Tensor& a, const Tensor& b) {
  return runtime::overlap(view_of(a).layout, view_of(b).layout,
                          view_of(b).offset - view_of(a).offset) != runtime::Overlap::none;
}

}  // namespace

Module& Module::to_fp8() {
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "to_fp8: a compiled function cannot convert a module; do it outside");
  const NoGradScope no_grad;
  std::vector<Members*> tree;
  members_->collect(tree);
  std::map<const runtime::Storage*, std::vector<Tensor>> by_storage;
  for (const Members* owner : tree) {
    for (const Members::Entry& entry : owner->entries) {
      const Tensor* tensor = std::get_if<Tensor>(&entry.value);
      if (tensor != nullptr) by_storage[view_of(*tensor).storage.get()].push_back(*tensor);
    }
  }
  const auto is_tied = [&](const Tensor& weight) {
    const auto meets = [&](const Tensor& other) { return share_elements(weight, other); };
    return std::ranges::count_if(by_storage[view_of(weight).storage.get()], meets) > 1;
  };

  // Everything that can fail comes before the first change.
  struct Change {
    Members* owner;
    std::size_t place;
    std::string prefix;
    Projection::State::Fp8 tensors;
  };
  std::vector<Change> changes;
  for (Members* owner : tree) {
    for (std::size_t place = 0; place < owner->entries.size(); ++place) {
      const Members::Entry& entry = owner->entries[place];
      const Projection::State* layer = entry.projection.get();
      if (layer == nullptr || !is_float(layer->weight.dtype()) || is_tied(layer->weight)) continue;
      const std::string prefix = entry.name.substr(0, entry.name.rfind("weight"));
      owner->require_free("to_fp8", prefix + "weight_scale");
      if (layer->source) owner->require_free("to_fp8", prefix + "input_scale");
      changes.push_back({owner, place, prefix, layer->prepare_fp8()});
    }
  }
  for (const auto& [owner, place, prefix, tensors] : changes) {
    Members::Entry& entry = owner->entries[place];
    entry.projection->adopt(tensors);
    entry.value = tensors.weight.data;
    entry.is_buffer = true;
    owner->entries.push_back({prefix + "weight_scale", tensors.weight.scale, nullptr, true});
    if (tensors.input_scale.defined()) {
      owner->entries.push_back({prefix + "input_scale", tensors.input_scale, nullptr, true});
    }
  }
  return *this;
}

}  // namespace tenslet::nn
