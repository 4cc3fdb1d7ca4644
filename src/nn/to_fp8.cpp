// Converting the projections of a tree of modules to FP8.
#include <string>
#include <vector>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "nn/members.hpp"
#include "nn/projection.hpp"
#include "tensor/state.hpp"

namespace tenslet::nn {

Module& Module::to_fp8() {
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "to_fp8: a compiled function cannot convert a module; do it outside");
  const NoGradScope no_grad;
  std::vector<Members*> tree;
  members_->collect(tree);
  const TiedWeights tied(*this);

  // Everything that can fail comes before the first change.
  struct Change {
    Members* owner;
    std::string prefix;
    Projection::State::Fp8 tensors;
  };
  std::vector<Change> changes;
  for (Members* owner : tree) {
    for (const std::shared_ptr<Projection::State>& layer : owner->projections) {
      const std::optional<Tensor>& weight = layer->weight.get();
      if (!weight || !is_float(weight->dtype()) || layer->has_parts() || tied.contains(*weight))
        continue;
      owner->require_free("to_fp8", layer->prefix + "weight_scale");
      if (layer->bound() != nullptr) owner->require_free("to_fp8", layer->prefix + "input_scale");
      changes.push_back({owner, layer->prefix, layer->prepare_fp8()});
    }
  }
  for (const auto& [owner, prefix, tensors] : changes) {
    // The slot's revision stays, since the weight means what it did, and promises rest on it.
    Slot& weight = *owner->slot(prefix + "weight");
    if (weight.tensor) view_of(*weight.tensor).storage->note_rebind();
    weight.tensor = tensors.weight.data;
    weight.is_buffer = true;
    owner->put(prefix + "weight_scale", tensors.weight.scale, true);
    if (tensors.input_scale.defined())
      owner->put(prefix + "input_scale", tensors.input_scale, true);
  }
  return *this;
}

}  // namespace tenslet::nn
