// How every back end draws a token: by rejection sampling, so that nothing is sorted.
//
// A token's weight is exp((logit - largest) / temperature). A row is cut into segments, each known
// by its largest logit and by its mass: the sum of the weights of its tokens that are not below a
// floor. A pass over the row skips the segments that lie wholly below the floor.
//
// 1. Top-k puts the floor at the k-th largest logit. The k-th largest of the segments' maxima is a
//    lower bound on that, so about k segments are searched.
// 2. Round r draws a segment by its mass, and then one of its tokens by its weight. Both invert a
//    cumulative sum, with `Op::random` at positions 2r and 2r + 1 of the row's seed and counter.
// 3. The floor rises to just above that token, and the segments are weighed again. The token is
//    accepted if the mass above it is less than top-p of the total, and it passes min-p. If not,
//    neither would any token below the floor, and the next round draws from what is left.
//
// The largest logit is always accepted. A rejection leaves half of the mass on average, so there
// are about 1 + ln(1 / p) rounds if a share p of the mass is kept.
#pragma once

#include <cstdint>

#include "base/arithmetic.hpp"

namespace tenslet::ir::sampling {

/// The inputs of `Sample`, then its output.
enum Operand : std::uint8_t { logits, temperature, top_k, top_p, min_p, seed, counter, tokens };

/// A block of 1,024 threads has one for each segment, and one for each token of a segment.
inline constexpr std::int64_t max_segments = 1024;
inline constexpr std::int64_t max_segment_length = 1024;
inline constexpr std::int64_t max_vocabulary = max_segments * max_segment_length;

constexpr std::int64_t segment_length(std::int64_t vocabulary) {
  return round_up(ceil_div(vocabulary, max_segments), 256);
}

constexpr std::int64_t segment_count(std::int64_t vocabulary) {
  return ceil_div(vocabulary, segment_length(vocabulary));
}

}  // namespace tenslet::ir::sampling
