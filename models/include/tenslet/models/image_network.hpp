#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/model.hpp>

namespace tenslet::models {

/// A model that gives a logit for each label of a picture or, without a head, a vector.
class TENSLET_API ImageNetwork : public Network {
 public:
  struct Spec {
    std::int64_t channels = 0;
    /// Empty if it has no head.
    std::vector<std::string> labels{};
    /// Whether several labels may hold at once.
    bool multi_label = false;
    /// Of a picture's vector, if it has no head.
    std::int64_t width = 0;
  };

  /// Pixels [batch, channels, height, width] give logits [batch, labels], or vectors. They may have
  /// any layout, and are cast to the model's dtype.
  virtual Tensor operator()(const Tensor& pixels) const = 0;
  virtual Spec spec() const = 0;

 protected:
  /// As `load_checkpoint`, but whatever head is stored is passed over. `add_head` then adds a child
  /// `classifier` that is made with the given options, in place of the one that it had.
  void load_with_fresh_head(const Checkpoint& checkpoint, const LoadOptions& options,
                            const std::function<void(const nn::Init&)>& add_head);
};

}  // namespace tenslet::models
