// From scores to weights, for a block of 16 rows: on the way forward, and again for the gradients.
#pragma once

#include "attention_mask.cuh"
#include "online_softmax.cuh"

namespace tenslet {

/// What a block of queries carries from one tile of keys to the next.
template <class Config>
class QueryWeights {
 public:
  using Scores = typename ScoreMask<Config>::Scores;

  TS_DEVICE void start(const AttentionProblem& problem, const RowTile& tile, int first_query) {
    softmax_ = {};
    if constexpr (Config::dropout) {
      const i64 first = problem.sequence(tile.batch, tile.head) * problem.queries + first_query;
#pragma unroll
      for (int row = 0; row < 2; ++row) seeds_[row] = problem.dropout.seed(first + own_row(row));
    }
  }

  /// Replaces scores by weights that are not yet normalised.
  TS_DEVICE void softmax_update(const AttentionProblem& problem, const ScoreMask<Config>& mask,
                                Scores& scores, int first_key) {
    softmax_.update(scores, mask.apply(scores));
    if constexpr (Config::dropout) {
#pragma unroll
      for (int at = 0; at < Config::tile_columns / 2; ++at) {
        const int key = first_key + own_column() + column_of_score(at);
        if (!problem.dropout.keeps(seeds_[row_of_score(at)], key)) scores[at] = 0;
      }
    }
  }

  template <int count>
  TS_DEVICE void rescale(float (&sums)[count]) const {
    softmax_.rescale(sums);
  }

  /// Gives what each of the thread's two rows of sums is multiplied by in the end, which is zero if
  /// it attended to nothing, and saves the statistics if they are wanted.
  TS_DEVICE void softmax_finalize(const AttentionProblem& problem, const RowTile& tile,
                                  int first_query, float* factors) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float total = softmax_.total(row);
      factors[row] = total == 0 ? 0 : __fdividef(Config::dropout ? problem.dropout.gain : 1, total);
      const int query = first_query + own_row(row);
      if (Config::saves_statistics && own_column() == 0 && query < problem.queries) {
        const float scale = ScoreMask<Config>::scales(problem) ? 1 : problem.scale;
        float* pair = problem.statistics.row_of<float>(tile.batch, tile.head, query);
        pair[0] = total == 0 ? 0 : softmax_.reference(row) * scale;
        pair[problem.statistics.column_stride] = total == 0 ? infinity() : __logf(total);
      }
    }
  }

 private:
  OnlineSoftmax softmax_;
  u32 seeds_[2];
};

/// What the gradients need to know of one query. kernels/attention_preprocess.cuh works them out.
struct alignas(16) QueryTerms {
  /// A weight is 2^(score * log2(e) - offset). Infinite for a row of padding.
  float offset;
  /// The result's gradient dotted with the result.
  float delta;
  /// Taken from the score first, in place of its share of the offset, where an additive mask may
  /// have made both enormous.
  float reference;
  u32 seed;
};

/// The terms of every query, with each head's padded to whole tiles.
struct TermTable {
  QueryTerms* terms;
  i64 pitch;

  TS_DEVICE QueryTerms* of(const AttentionProblem& problem, int batch, int head) const {
    return terms + problem.sequence(batch, head) * pitch;
  }
};

/// Recovers a tile's weights, and takes the gradient of its scores. `columns` points at the terms
/// of the tile's first column, and is read only if those are queries.
template <class Config>
class WeightGradient {
 public:
  using Scores = typename ScoreMask<Config>::Scores;

  TS_DEVICE void start(const AttentionProblem& problem, const TermTable& table, const RowTile& tile,
                       int first_row) {
    first_row_ = first_row;
    if constexpr (!Config::keys_as_rows) {
      const QueryTerms* terms = table.of(problem, tile.batch, tile.head) + first_row;
      rows_[0] = terms[own_row(0)];
      rows_[1] = terms[own_row(1)];
    }
  }

  TS_DEVICE void recompute_weights(const ScoreMask<Config>& mask, Scores& scores,
                                   const QueryTerms* columns) const {
    const float factor = mask.apply(scores);
#pragma unroll
    for (int at = 0; at < count; ++at) {
      const QueryTerms& query = terms_of(at, columns);
      if constexpr (ScoreMask<Config>::is_additive) scores[at] -= query.reference;
      scores[at] = fast_exp2(fmaf(scores[at], factor, -query.offset));
    }
  }

  /// Turns the gradient of the weights into that of the scaled scores, and applies dropout.
  TS_DEVICE void differentiate(const AttentionProblem& problem, Scores& weights, Scores& gradient,
                               const QueryTerms* columns, int first_column) const {
#pragma unroll
    for (int at = 0; at < count; ++at) {
      const QueryTerms& query = terms_of(at, columns);
      float gain = 1;
      if constexpr (Config::dropout) {
        const int key = Config::keys_as_rows ? first_row_ + own_row(row_of_score(at))
                                             : first_column + own_column() + column_of_score(at);
        gain = problem.dropout.keeps(query.seed, key) ? problem.dropout.gain : 0;
      }
      if constexpr (Config::wants_rows) {
        gradient[at] = weighted<Config>(fmaf(gradient[at], gain, -query.delta), weights[at]);
      }
      weights[at] *= gain;
    }
  }

 private:
  static constexpr int count = Config::tile_columns / 2;

  TS_DEVICE const QueryTerms& terms_of(int at, const QueryTerms* columns) const {
    if constexpr (Config::keys_as_rows) {
      return columns[own_column() + column_of_score(at)];
    } else {
      return rows_[row_of_score(at)];
    }
  }

  int first_row_;
  QueryTerms rows_[2];
};

}  // namespace tenslet
