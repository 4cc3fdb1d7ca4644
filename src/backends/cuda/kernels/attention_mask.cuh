// The scale and the masks of attention's scores.
#pragma once

#include "attention_paged.cuh"

namespace tenslet {

/// Masks the scores of a block of 16 rows by one tile of columns, held as a TensorCoreFragment.
/// Make it before the scores are ready: it starts its loads at once.
template <class Config>
class ScoreMask {
 public:
  using Mask = typename Config::Mask;
  static constexpr bool is_additive =
      !is_same<Mask, void> && !is_same<Mask, bool> && !is_packed<Config>;
  static constexpr int count = Config::tile_columns / 2;
  using Scores = float[count];

  /// Whether `apply` scales the scores. Wherever scaling would keep their order, and nothing is
  /// added afterwards, it is left to the exponential's own multiply.
  TS_DEVICE static bool scales(const AttentionProblem& problem) {
    return is_additive || !(problem.scale > 0);
  }

  /// `head` is the queries'.
  TS_DEVICE ScoreMask(const AttentionProblem& problem, int batch, int head, int first_row,
                      int first_column)
      : problem_(problem),
        mask_(problem.mask.row_of<Element>(batch, head, 0)),
        first_row_(first_row),
        first_column_(first_column) {
    if constexpr (is_padding) {
#pragma unroll
      for (int word = 0; word < words; ++word) {
        const int key = min(first_column + word * warp_size + lane_index(), problem.keys - 1);
        const i64 offset = key * problem.mask.column_stride;
        if constexpr (is_additive) {
          padding_[word] = to_float(mask_[offset]);
        } else {
          padding_[word] = reinterpret_cast<const u8*>(mask_)[offset];
        }
      }
    } else if constexpr (is_paired) {
      load_pairs();
    } else if constexpr (is_packed<Config>) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        bounds_[row] = problem.packed_bound<Config>(batch, first_row + own_row(row));
      }
    }
  }

  /// For a tile of queries.
  TS_DEVICE ScoreMask(const AttentionProblem& problem, const RowTile& tile, int first_row,
                      int first_column)
      : ScoreMask(problem, tile.batch, tile.head, first_row, first_column) {}

  TS_DEVICE ScoreMask(const AttentionProblem& problem, const PagedTile& tile, int first_row,
                      int first_column)
      : ScoreMask(problem, tile.batch, tile.head, first_row, first_column) {
    key_end_ = tile.key_end;
    window_ = tile.window;
  }

  /// Applies the masks, and returns the positive factor that takes the scores to powers of two.
  TS_DEVICE float apply(Scores& scores) const {
    if (scales(problem_)) {
#pragma unroll
      for (int at = 0; at < count; ++at) scores[at] *= problem_.scale;
    }
    if constexpr (is_padding && is_additive) {
      add_padding(scores);
    } else if constexpr (is_padding) {
      apply_padding(scores);
    } else if constexpr (is_paired) {
#pragma unroll
      for (int at = 0; at < count; ++at) {
        const Pair pair = pairs_[at / 2];
        apply_element(scores[at], bit_cast<Vector<Element, 2>>(pair)[at % 2]);
      }
    } else if constexpr (is_packed<Config>) {
      apply_bounds(scores);
    } else if constexpr (!is_same<Mask, void>) {
      apply_elements(scores);
    }
    if constexpr (keys_as_rows) {
      if (Config::causal && first_row_ + 15 > first_column_ + problem_.diagonal)
        apply_starts(scores, problem_.diagonal);
    } else {
      if (first_column_ + 2 * count > key_limit(first_row_)) apply_limits(scores);
      if (Config::is_paged && first_column_ + window_ <= first_row_ + 15) {
        apply_starts(scores, window_ - 1);
      }
    }
    return scales(problem_) ? log2_e : problem_.scale * log2_e;
  }

 private:
  using Element = typename TypeList<Mask, bool>::template At<is_same<Mask, void>>;
  static constexpr bool keys_as_rows = Config::keys_as_rows;
  /// An element for each column, the same in every row. Each lane holds one of every 32.
  static constexpr bool is_padding =
      Config::mask_has_one_row && !keys_as_rows && !is_packed<Config>;
  /// Whether a thread's two neighbouring elements take one aligned load, and one register.
  static constexpr bool is_paired = Config::mask_has_pairs;
  using Pair = typename TypeList<u32, u16>::template At<sizeof(Element) == 1>;
  static constexpr int words = ceil_div(2 * count, warp_size);

  TS_DEVICE int key_limit(int query) const {
    return Config::is_paged ? min(key_end_, query + 1) : problem_.key_limit<Config>(query);
  }

  TS_DEVICE void apply_padding(Scores& scores) const {
#pragma unroll
    for (int word = 0; word < words; ++word) {
      const u32 all_bits = __ballot_sync(all_lanes, padding_[word] != 0);
      if (all_bits == all_lanes) continue;
      const u32 bits = all_bits >> own_column();
#pragma unroll
      for (int at = 16 * word; at < min(16 * word + 16, count); ++at) {
        if ((bits >> column_of_score(at) % warp_size & 1) == 0) scores[at] = -infinity();
      }
    }
  }

  TS_DEVICE void add_padding(Scores& scores) const {
#pragma unroll
    for (int word = 0; word < words; ++word) {
      if (!__any_sync(all_lanes, padding_[word] != 0)) continue;
#pragma unroll
      for (int at = 16 * word; at < min(16 * word + 16, count); ++at) {
        if (row_of_score(at) != 0) continue;
        const int lane = own_column() + column_of_score(at) % warp_size;
        const float bias = __shfl_sync(all_lanes, padding_[word], lane);
        scores[at] += bias;
        scores[at + 2] += bias;
      }
    }
  }

  TS_DEVICE void load_pairs() {
    const int first = first_column_ + own_column();
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int query = min(first_row_ + own_row(row), problem_.queries - 1);
      const Element* line = mask_ + query * problem_.mask.row_stride + first;
#pragma unroll
      for (int at = 2 * row; at < count; at += 4) {
        const int column = column_of_score(at);
        pairs_[at / 2] =
            column < problem_.keys - first ? reinterpret_cast<const Pair&>(line[column]) : 0;
      }
    }
  }

  TS_DEVICE static void apply_element(float& score, Element element) {
    if constexpr (is_additive) {
      score += to_float(element);
    } else {
      if (to_word(element) == 0) score = -infinity();
    }
  }

  TS_DEVICE void apply_elements(Scores& scores) const {
    const i64 query_stride = Config::mask_has_one_row ? 0 : problem_.mask.row_stride;
    const i64 key_stride = Config::mask_is_dense ? 1 : problem_.mask.column_stride;
    const i64 across = keys_as_rows ? query_stride : key_stride;
    const int first = first_column_ + own_column();
    const int columns_left = (keys_as_rows ? problem_.queries : problem_.keys) - first;
    const Element* rows[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int line =
          min(first_row_ + own_row(row), (keys_as_rows ? problem_.keys : problem_.queries) - 1);
      rows[row] = mask_ + line * (keys_as_rows ? key_stride : query_stride) + first * across;
    }
#pragma unroll
    for (int at = 0; at < count; ++at) {
      const int column = column_of_score(at);
      const bool inside = (keys_as_rows && Config::mask_has_one_row) || column < columns_left;
      apply_element(scores[at], inside ? rows[row_of_score(at)][column * across] : Element{});
    }
  }

  /// Hides from each row the columns of other texts.
  TS_DEVICE void apply_bounds(Scores& scores) const {
    const bool crosses =
        keys_as_rows ? bounds_[0] < first_column_ + 2 * count : bounds_[1] > first_column_;
    if (!__any_sync(all_lanes, crosses)) return;
    const int first = first_column_ + own_column();
#pragma unroll
    for (int at = 0; at < count; ++at) {
      const bool is_before = column_of_score(at) < bounds_[row_of_score(at)] - first;
      if (is_before != keys_as_rows) scores[at] = -infinity();
    }
  }

  /// Hides from each query the keys past its limit.
  TS_DEVICE void apply_limits(Scores& scores) const {
    const int first = first_column_ + own_column();
    const int limits[2] = {key_limit(first_row_ + own_row(0)) - first,
                           key_limit(first_row_ + own_row(1)) - first};
#pragma unroll
    for (int at = 0; at < count; ++at) {
      if (column_of_score(at) >= limits[row_of_score(at)]) scores[at] = -infinity();
    }
  }

  /// Hides from each row the columns before the one that is `lag` behind it.
  TS_DEVICE void apply_starts(Scores& scores, int lag) const {
    const int start = first_row_ + own_row(0) - lag - first_column_ - own_column();
#pragma unroll
    for (int at = 0; at < count; ++at) {
      if (column_of_score(at) - 8 * row_of_score(at) < start) scores[at] = -infinity();
    }
  }

  const AttentionProblem& problem_;
  const Element* mask_;
  int first_row_;
  int first_column_;
  /// Of a PagedTile.
  int key_end_;
  int window_;
  /// Of the thread's two rows, among packed texts.
  int bounds_[2];
  typename TypeList<u32, float>::template At<is_additive> padding_[words];
  Pair pairs_[count / 2];
};

}  // namespace tenslet
