// What every GEMM kernel is told of its problem, and the order in which tiles are taken.
#pragma once

#include "common.cuh"

namespace tenslet {

inline constexpr int max_batch_rank = 3;

/// A position along each batch axis, innermost first. Those that a problem lacks are zero.
struct BatchIndex {
  int at[max_batch_rank];
};

/// A batch of matrices in global memory. Strides count elements.
struct Matrix {
  void* data;
  i64 row_stride;
  i64 column_stride;
  i64 batch_strides[max_batch_rank];

  template <class T>
  TS_DEVICE T* of(const BatchIndex& batch) const {
    T* first = static_cast<T*>(data);
#pragma unroll
    for (int axis = 0; axis < max_batch_rank; ++axis) first += batch.at[axis] * batch_strides[axis];
    return first;
  }
};

/// The corner of one tile of the product.
struct TilePlace {
  int row;
  int column;
  BatchIndex batch;
};

struct GemmSizes {
  int m;
  int n;
  int k;
  /// How many steps along k each tile takes.
  int steps;
  u32 tiles_down;
  u32 tiles_across;
  /// Over all the batches.
  u32 tiles;
  /// Grouped rasterization: tiles are taken down the columns of this many tile rows, so that the
  /// tiles in flight form a patch whose operands stay in L2.
  u32 group_m;
  u32 batch_sizes[max_batch_rank];
  Traversal traversal;

  template <int tile_m, int tile_n, int batch_rank>
  TS_DEVICE TilePlace place(u32 turn) const {
    u32 tile = traversal.piece(turn, tiles);
    TilePlace place{};
    if constexpr (batch_rank > 0) {
      u32 batch = tile / (tiles_down * tiles_across);
      tile -= batch * (tiles_down * tiles_across);
#pragma unroll
      for (int axis = 0; axis + 1 < batch_rank; ++axis) {
        place.batch.at[axis] = static_cast<int>(batch % batch_sizes[axis]);
        batch /= batch_sizes[axis];
      }
      place.batch.at[batch_rank - 1] = static_cast<int>(batch);
    }
    const u32 band_start = tile / (group_m * tiles_across) * group_m;
    const u32 within = tile - band_start * tiles_across;
    const u32 height = min(group_m, tiles_down - band_start);
    place.row = static_cast<int>(band_start + within % height) * tile_m;
    place.column = static_cast<int>(within / height) * tile_n;
    return place;
  }
};

}  // namespace tenslet
