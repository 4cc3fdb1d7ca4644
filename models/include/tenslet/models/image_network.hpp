#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/model.hpp>

namespace tenslet::models {

/// A model that gives a logit for each label of a picture, as classification sees it.
class TENSLET_API ImageNetwork : public Network {
 public:
  struct Spec {
    std::int64_t channels = 0;
    std::vector<std::string> labels{};
    /// Whether several labels may hold at once.
    bool multi_label = false;
  };

  /// Pixels [batch, channels, height, width] give logits [batch, labels]. They may have any layout,
  /// and are cast to the model's dtype.
  virtual Tensor operator()(const Tensor& pixels) const = 0;
  virtual Spec spec() const = 0;
};

}  // namespace tenslet::models
