#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "backends/cpu/kernel.hpp"

namespace tenslet::cpu {

/// The attention of one panel of queries, a block of keys at a time. Blocks of keys and of values
/// are f32 rows with a `padded_pitch`. The caller updates the softmax between the two products.
class QueryPanel {
 public:
  /// A panel's scores for this many keys fit the L1 cache.
  static constexpr std::int64_t block_keys = 128;
  /// Over this many queries, the cost of fetching a block of keys and values fades.
  static constexpr std::int64_t max_task_queries = 192;

  /// A panel's state is its queries, then its output, its totals and its largest scores, in rows of
  /// `tile_columns` floats.
  static constexpr std::int64_t state_rows(std::int64_t dim, std::int64_t value_dim) {
    return dim + value_dim + 2;
  }

  QueryPanel(const Routines& simd, float* state, std::int64_t queries, std::int64_t dim,
             std::int64_t value_dim)
      : simd_(simd), pitch_(simd.tile_columns), dim_(dim), queries_(state) {
    float* output = state + dim * pitch_;
    float* total = output + value_dim * pitch_;
    softmax_ = {queries, value_dim, total + pitch_, total, output};
  }

  std::int64_t size() const { return softmax_.queries; }
  const OnlineSoftmax& softmax() const { return softmax_; }

  void start(const MatrixView& q) const {
    std::fill(size() % max_lanes != 0 ? queries_ : softmax_.output, softmax_.largest, 0.0F);
    std::fill_n(softmax_.largest, pitch_, -INFINITY);
    simd_.load(q.transposed(), queries_, pitch_);
  }

  void score(const float* keys, const Scores& scores, std::span<const Region> ahead = {}) const {
    simd_.multiply({.rows = scores.keys,
                    .columns = size(),
                    .depth = dim_,
                    .a = keys,
                    .a_row_stride = padded_pitch(dim_),
                    .a_depth_stride = 1,
                    .b = queries_,
                    .c = scores.data,
                    .c_pitch = pitch_,
                    .ahead = ahead});
  }

  void add_values(const float* values, const Scores& weights,
                  std::span<const Region> ahead = {}) const {
    simd_.multiply({.rows = softmax_.value_dim,
                    .columns = size(),
                    .depth = weights.keys,
                    .a = values,
                    .a_row_stride = 1,
                    .a_depth_stride = padded_pitch(softmax_.value_dim),
                    .b = weights.data,
                    .c = softmax_.output,
                    .c_pitch = pitch_,
                    .accumulate = true,
                    .ahead = ahead});
  }

  void finish(const MatrixView& output) const {
    simd_.softmax_finalize(softmax_);
    simd_.store(softmax_.output, pitch_, output.transposed());
  }

 private:
  const Routines& simd_;
  std::int64_t pitch_;
  std::int64_t dim_;
  float* queries_;
  OnlineSoftmax softmax_{};
};

}  // namespace tenslet::cpu
