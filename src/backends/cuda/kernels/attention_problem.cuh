// What every attention kernel is told of its problem, and how it masks a tile of scores.
#pragma once

#include "tile.cuh"

namespace tenslet {

/// A [batch, heads, rows, columns] tensor in global memory. Strides count elements.
struct Heads {
  void* data;
  i64 batch_stride;
  i64 head_stride;
  i64 row_stride;
  i64 column_stride;

  template <class T>
  TS_DEVICE T* row_of(int batch, int head, int row) const {
    return static_cast<T*>(data) + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

/// One tile of queries, with all the keys that it attends to.
struct QueryTile {
  int batch;
  int head;
  int key_head;
  int first_query;
  /// At least one, so that a tile with nothing to attend to still writes its zeros.
  int key_tiles;
};

struct AttentionProblem {
  Heads mask;
  u32 heads;
  u32 heads_per_key_head;
  int queries;
  int keys;
  int dim;
  int value_dim;
  /// Under a causal mask, query i attends to keys up to i + diagonal.
  int diagonal;
  u32 query_tiles;
  float scale;

  /// One past the last key that a query attends to. It may be negative.
  template <class Config>
  TS_DEVICE int key_limit(int query) const {
    return Config::causal ? min(keys, query + diagonal + 1) : keys;
  }

  /// `sequence` counts the heads of all the batches.
  template <class Config>
  TS_DEVICE QueryTile tile(u32 sequence, u32 query_tile) const {
    const u32 head = sequence % heads;
    const int first_query = static_cast<int>(query_tile) * Config::tile_queries;
    const int last_query = min(first_query + Config::tile_queries, queries) - 1;
    return {static_cast<int>(sequence / heads), static_cast<int>(head),
            static_cast<int>(head / heads_per_key_head), first_query,
            ceil_div(max(key_limit<Config>(last_query), 1), Config::tile_keys)};
  }

  /// For a kernel with a block to each tile. The longest tiles of a head start first.
  template <class Config>
  TS_DEVICE QueryTile tile_of_block() const {
    return tile<Config>(blockIdx.x / query_tiles, query_tiles - 1 - blockIdx.x % query_tiles);
  }
};

/// Masks the scores of a block of 16 queries by one tile of keys, held as a TensorCoreFragment.
/// Make it before the scores are ready: it starts its loads at once.
template <class Config>
class ScoreMask {
 public:
  static constexpr int tile_keys = Config::tile_keys;
  using Scores = float[tile_keys / 2];

  TS_DEVICE ScoreMask(const AttentionProblem& problem, const QueryTile& tile, int first_query,
                      int first_key)
      : problem_(problem), tile_(tile), first_query_(first_query), first_key_(first_key) {
    if constexpr (is_padding) {
      const u8* row = problem.mask.row_of<u8>(tile.batch, tile.head, 0);
#pragma unroll
      for (int word = 0; word < words; ++word) {
        const int key = min(first_key + word * warp_size + lane_index(), problem.keys - 1);
        attends_[word] = row[key * problem.mask.column_stride];
      }
    }
  }

  /// Applies the masks. Returns the positive factor that takes the scores to powers of two: scaling
  /// is left to the exponential's own multiply wherever that keeps the scores' order.
  TS_DEVICE float apply(Scores& scores) const {
    const bool scale_now = is_additive || !(problem_.scale > 0);
    if (scale_now) {
#pragma unroll
      for (int at = 0; at < tile_keys / 2; ++at) scores[at] *= problem_.scale;
    }
    if constexpr (is_padding) {
      apply_padding(scores);
    } else if constexpr (!is_same<Mask, void>) {
      apply_elements(scores);
    }
    if (first_key_ + tile_keys > problem_.key_limit<Config>(first_query_)) apply_limits(scores);
    return scale_now ? log2_e : problem_.scale * log2_e;
  }

 private:
  using Mask = typename Config::Mask;
  using Fragment = TensorCoreFragment<1, 16, tile_keys>;
  static constexpr bool is_additive = !is_same<Mask, void> && !is_same<Mask, bool>;
  /// A boolean for each key, the same for every query.
  static constexpr bool is_padding = is_same<Mask, bool> && Config::mask_has_one_row;
  static constexpr int words = ceil_div(tile_keys, warp_size);

  // Score `at` is in the thread's row `row_of(at)`, and `key_of(at)` past its first key.
  TS_DEVICE static constexpr int row_of(int at) { return at / 2 % 2; }
  TS_DEVICE static constexpr int key_of(int at) { return at / 4 * 8 + at % 2; }
  TS_DEVICE int query(int row) const { return first_query_ + Fragment::first_row() + 8 * row; }

  TS_DEVICE void apply_padding(Scores& scores) const {
#pragma unroll
    for (int word = 0; word < words; ++word) {
      const u32 all_bits = __ballot_sync(all_lanes, attends_[word] != 0);
      if (all_bits == all_lanes) continue;
      const u32 bits = all_bits >> Fragment::first_column();
#pragma unroll
      for (int at = 16 * word; at < min(16 * word + 16, tile_keys / 2); ++at) {
        if ((bits >> key_of(at) % warp_size & 1) == 0) scores[at] = -infinity();
      }
    }
  }

  TS_DEVICE void apply_elements(Scores& scores) const {
    const int first = first_key_ + Fragment::first_column();
    const i64 stride = Config::mask_is_dense ? 1 : problem_.mask.column_stride;
    const Mask* rows[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int line = Config::mask_has_one_row ? 0 : min(query(row), problem_.queries - 1);
      rows[row] = problem_.mask.row_of<Mask>(tile_.batch, tile_.head, line) + first * stride;
    }
#pragma unroll
    for (int at = 0; at < tile_keys / 2; ++at) {
      const bool inside = key_of(at) < problem_.keys - first;
      const Word value = inside ? to_word(rows[row_of(at)][key_of(at) * stride]) : 0;
      if constexpr (is_additive) {
        scores[at] += __uint_as_float(value);
      } else {
        if (value == 0) scores[at] = -infinity();
      }
    }
  }

  TS_DEVICE void apply_limits(Scores& scores) const {
    const int first = first_key_ + Fragment::first_column();
    const int keys_left[2] = {problem_.key_limit<Config>(query(0)) - first,
                              problem_.key_limit<Config>(query(1)) - first};
#pragma unroll
    for (int at = 0; at < tile_keys / 2; ++at) {
      if (key_of(at) >= keys_left[row_of(at)]) scores[at] = -infinity();
    }
  }

  const AttentionProblem& problem_;
  const QueryTile& tile_;
  int first_query_;
  int first_key_;
  u32 attends_[words];
};

}  // namespace tenslet
