// How a model tells `nn::add_lora` what its checkpoints call its linear layers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/shape.hpp>

namespace tenslet::nn {

/// Consecutive outputs of a linear layer, which a checkpoint stores as a layer of its own.
struct StoredLayer {
  /// Such as "model.layers.0.self_attn.q_proj".
  std::string name;
  std::int64_t outputs = 0;
  /// Whether it gives the model's logits.
  bool is_head = false;
};

/// A second base for a module that renames its layers, or packs several of them into one.
class TENSLET_API StoredLayers {
 public:
  /// Those that make up the layer whose weight is [out, in], and has that name in `state_dict`.
  virtual std::vector<StoredLayer> stored_layers(const std::string& weight,
                                                 const Shape& shape) const = 0;

 protected:
  ~StoredLayers() = default;
};

}  // namespace tenslet::nn
