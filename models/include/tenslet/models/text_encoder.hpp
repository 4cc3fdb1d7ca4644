#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/models/model.hpp>

namespace tenslet::models {

/// A model that gives a state for each token of a text, as embedding sees it.
class TENSLET_API TextEncoder : public Network {
 public:
  struct Spec {
    std::int64_t vocabulary = 0;
    std::int64_t positions = 0;
    std::int64_t width = 0;
  };

  /// Integer `ids` [batch, length] give the last hidden states, [batch, length, width]. `keep` is
  /// bool, and false at padding. `token_types` are zero by default. Both have the shape of `ids`.
  Tensor operator()(const Tensor& ids, const std::optional<Tensor>& keep = {},
                    const std::optional<Tensor>& token_types = {}) const;

  virtual Spec spec() const = 0;

 private:
  /// The arguments have been checked, and `mask` is as `attention` takes it.
  virtual Tensor encode(const Tensor& ids, const std::optional<Tensor>& mask,
                        const std::optional<Tensor>& token_types) const = 0;
};

}  // namespace tenslet::models
