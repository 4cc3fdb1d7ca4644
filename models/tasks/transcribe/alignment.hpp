// Word timestamps. A few heads of the decoder's cross-attention look at the sound of the token that
// comes next, and dynamic time warping (DTW) finds the path through their weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/tokenizer.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet::models {

/// From the heads' float32 `weights` [heads, tokens, frames], how well each token fits each frame:
/// the weights are standardised over the tokens, median-filtered along the frames, and averaged.
/// `extent` is int32 [3]: the first token and how many count, and how many frames do.
Tensor alignment_scores(const Tensor& weights, const Tensor& extent, std::int64_t filter_width);

/// The frame at which each token starts, on the monotonic path with the highest sum of `scores`,
/// which are a row of `frames` for each token.
std::vector<std::int64_t> warp(std::span<const float> scores, std::int64_t frames);

struct WordTokens {
  std::string text;
  std::size_t count = 0;
};

/// Groups text tokens into words, as `TimedWord` describes them. `language` is a code.
std::vector<WordTokens> split_words(const Tokenizer& tokenizer,
                                    std::span<const std::int32_t> tokens,
                                    std::string_view language);

}  // namespace tenslet::models
