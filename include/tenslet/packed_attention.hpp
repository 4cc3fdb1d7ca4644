// Attention within each of the texts that share a row.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

struct PackedAttentionOptions {
  /// How many of the latest tokens a query attends to, itself included.
  std::optional<std::int64_t> window{};
  /// These two are as `attention` takes them.
  std::optional<float> scale{};
  double dropout = 0;
};

/// Causal self-attention, with q, k, v and the result as `attention` has them. `positions` and
/// `lengths` are int32 [batch, length]: each token's place in its text, and that text's length. A
/// token with a position and a length of zero stands alone. If they do not describe consecutive
/// texts, the values may be anything. Throws ArgumentError if a shape or a dtype is wrong.
///
/// CUDA skips the tiles that lie between two texts. The other back ends run a block-diagonal mask.
TENSLET_API Tensor packed_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const Tensor& positions, const Tensor& lengths,
                                    const PackedAttentionOptions& options = {});

}  // namespace tenslet
