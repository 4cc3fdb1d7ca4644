// RoPE's frequencies under each scaling, and the angles that they give.
#pragma once

#include <cstdint>
#include <vector>

#include <tenslet/models/llama.hpp>

namespace tenslet::models {

/// In radians for each position, and one for each pair of a head's columns that is turned. Throws
/// ArgumentError if a setting is out of range.
std::vector<float> rope_frequencies(const RopeConfig& rope, std::int64_t head_dim,
                                    bool is_long_text = false);

/// What cos and sin are multiplied by.
double attention_factor_of(const RopeConfig& rope);
/// YaRN's, for a context that is `factor` times as long.
double yarn_attention_factor(double factor, double weight = 1);

/// Whether a text past the original positions has other frequencies.
bool depends_on_length(const RopeConfig& rope);

/// For tokens at int32 `positions` [tokens] or [rows, tokens], in texts of the lengths that
/// `text_lengths` says. That is int32, of their shape or [1], and is read only if RoPE
/// `depends_on_length`.
Rotation rotation_at(const Tensor& positions, const Tensor& text_lengths, const RopeConfig& rope,
                     std::int64_t head_dim);

}  // namespace tenslet::models
