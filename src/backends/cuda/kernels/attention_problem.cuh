// What every attention kernel is told of its problem, and how it is cut into tiles.
//
// A block keeps tile_rows rows of the scores, and steps across them tile_columns at a time. Rows
// are queries and columns are keys, except where the gradients of keys and values are taken: there
// `keys_as_rows` is set, and the scores are transposed.
#pragma once

#include "math.cuh"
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

/// One tile of rows, with the columns that the causal mask leaves it.
struct RowTile {
  int batch;
  int head;
  /// The columns' head. Under GQA, keys meet this head of queries and the rest of its group.
  int column_head;
  int first_row;
  /// Multiples of tile_columns. They always differ, so that a tile with nothing to attend to still
  /// writes its zeros.
  int first_column;
  int column_end;
};

/// Score `at` of a thread's TensorCoreFragment is in this one of its two rows...
TS_DEVICE constexpr int row_of_score(int at) { return at / 2 % 2; }
/// ...and this far past its first column.
TS_DEVICE constexpr int column_of_score(int at) { return at / 4 * 8 + at % 2; }
/// The thread's row 0 or 1 in a block of 16, and its first column in a tile.
TS_DEVICE int own_row(int row) { return lane_index() / 4 + 8 * row; }
TS_DEVICE int own_column() { return lane_index() % 4 * 2; }

/// value * factor. Where a row may attend to nothing, a factor of zero gives zero even from NaN, so
/// that such a row has zeros for its result and its gradients, whatever the values hold.
template <class Config>
TS_DEVICE float weighted(float value, float factor) {
  return Config::may_hide_rows && factor == 0 ? 0 : value * factor;
}

/// Writes one of the thread's two rows of a TensorCoreFragment, times `factor`, to an aligned row.
template <class Config, class T, int count>
TS_DEVICE void store_halves(const float (&sums)[count], int row, float factor, T* to, int dim) {
#pragma unroll
  for (int at = 2 * row; at < count; at += 4) {
    const int column = own_column() + column_of_score(at);
    const u32 packed =
        pack_pair<T>(weighted<Config>(sums[at], factor), weighted<Config>(sums[at + 1], factor));
    if (column + 1 < dim) {
      *reinterpret_cast<u32*>(to + column) = packed;
    } else if (column < dim) {
      to[column] = {static_cast<u16>(packed)};
    }
  }
}

/// As `ir::Attention` defines it.
struct Dropout {
  const u32* generator;
  i64 generator_stride;
  u32 threshold;
  float gain;

  TS_DEVICE u32 seed(i64 row) const {
    return math::random_bits<0>(generator[0], generator[generator_stride],
                                generator[2 * generator_stride], row);
  }

  TS_DEVICE bool keeps(u32 row_seed, u32 key) const {
    u32 bits = row_seed ^ key * 0x9e3779b9U;
    bits = (bits ^ bits >> 16) * 0x21f0aaadU;
    return (bits ^ bits >> 15) * 0x735a2d97U >= threshold;
  }
};

/// Under `packed_attention`, the mask has one i64 for each token. Its halves are the range of
/// tokens that this one meets, whose bounds never fall along a row.
template <class Config>
inline constexpr bool is_packed = is_same<typename Config::Mask, i64>;

struct AttentionProblem {
  Heads mask;
  Heads statistics;
  Dropout dropout;
  u32 batches;
  u32 heads;
  u32 key_heads;
  int heads_per_key_head;
  int queries;
  int keys;
  int dim;
  int value_dim;
  /// Under a causal mask, query i attends to keys up to i + diagonal.
  int diagonal;
  /// Of each head.
  u32 row_tiles;
  float scale;
  Traversal traversal;

  /// One past the last key that a query attends to. It may be negative.
  template <class Config>
  TS_DEVICE int key_limit(int query) const {
    return Config::causal ? min(keys, query + diagonal + 1) : keys;
  }

  /// Counts the heads of all the batches.
  TS_DEVICE i64 sequence(int batch, int head) const { return i64{batch} * heads + head; }

  /// For packed texts: a query's first key, or one past a key's last query.
  template <class Config>
  TS_DEVICE int packed_bound(int batch, int row) const {
    const i64* range = mask.row_of<i64>(batch, 0, min(row, queries - 1));
    return reinterpret_cast<const int*>(range)[Config::keys_as_rows ? 1 : 0];
  }

  /// `sequence` counts the rows' heads of all the batches. Causal tiles grow with `rank`.
  template <class Config>
  TS_DEVICE RowTile tile(u32 sequence, u32 rank) const {
    constexpr int step = Config::tile_columns;
    const u32 row_heads = Config::keys_as_rows ? key_heads : heads;
    RowTile tile{static_cast<int>(sequence / row_heads), static_cast<int>(sequence % row_heads)};
    if constexpr (Config::keys_as_rows) {
      tile.column_head = tile.head * heads_per_key_head;
      tile.first_row = static_cast<int>(row_tiles - 1 - rank) * Config::tile_rows;
      if (Config::causal) {
        tile.first_column = min(max(tile.first_row - diagonal, 0), queries - 1) / step * step;
      }
      tile.column_end = ceil_div(queries, step) * step;
    } else {
      tile.column_head = static_cast<int>(static_cast<u32>(tile.head) / heads_per_key_head);
      tile.first_row = static_cast<int>(rank) * Config::tile_rows;
      const int last_query = min(tile.first_row + Config::tile_rows, queries) - 1;
      tile.column_end = ceil_div(max(key_limit<Config>(last_query), 1), step) * step;
    }
    if constexpr (is_packed<Config>) skip_other_texts<Config>(tile);
    return tile;
  }

  /// One step is left, whatever the mask holds.
  template <class Config>
  TS_DEVICE void skip_other_texts(RowTile& tile) const {
    constexpr int step = Config::tile_columns;
    grid_dependency_wait();
    if constexpr (Config::keys_as_rows) {
      const int end = packed_bound<Config>(tile.batch, tile.first_row + Config::tile_rows - 1);
      tile.column_end = ceil_div(min(max(end, tile.first_column + 1), queries), step) * step;
    } else {
      const int first = packed_bound<Config>(tile.batch, tile.first_row);
      tile.first_column = min(max(first, 0) / step * step, tile.column_end - step);
    }
  }

  /// The same for the sequence that comes at `turn` of the traversal.
  template <class Config>
  TS_DEVICE RowTile tile_at(u32 turn, u32 rank) const {
    return tile<Config>(traversal.piece(turn, batches * (Config::keys_as_rows ? key_heads : heads)),
                        rank);
  }

  /// For a kernel with a block to each tile. The longest tiles of a head start first.
  template <class Config>
  TS_DEVICE RowTile tile_of_block() const {
    return tile_at<Config>(blockIdx.x / row_tiles, row_tiles - 1 - blockIdx.x % row_tiles);
  }
};

/// Steps through a tile's columns, in each head that it meets.
template <class Config>
struct ColumnIterator {
  int head;
  int column;

  TS_DEVICE explicit ColumnIterator(const RowTile& tile)
      : head(tile.column_head), column(tile.first_column) {}

  /// Moves on, and returns false if that was the last step.
  TS_DEVICE bool advance(const AttentionProblem& problem, const RowTile& tile) {
    column += Config::tile_columns;
    if (column < tile.column_end) return true;
    column = tile.first_column;
    return Config::keys_as_rows && ++head < tile.column_head + problem.heads_per_key_head;
  }
};

}  // namespace tenslet
