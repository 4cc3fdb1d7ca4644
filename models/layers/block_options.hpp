// What the layers of a block read off its options.
#pragma once

#include <cstdint>

#include <tenslet/models/transformer.hpp>

namespace tenslet::models {

/// Gives them back. Throws ArgumentError if one is out of range, or if two do not go together.
const BlockOptions& checked(const BlockOptions& options);

inline std::int64_t head_dim_of(const BlockOptions& options) {
  return options.head_dim.value_or(options.width / options.heads);
}

inline std::int64_t kv_heads_of(const BlockOptions& options) {
  return options.kv_heads.value_or(options.heads);
}

/// A layer that reads the residual stream, and one that writes to it.
nn::Linear input_layer(std::int64_t out, bool has_bias, const BlockOptions& options,
                       const nn::Init& init);
nn::Linear output_layer(std::int64_t in, bool has_bias, const BlockOptions& options,
                        const nn::Init& init);

}  // namespace tenslet::models
