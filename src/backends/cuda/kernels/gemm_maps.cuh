// How Hopper's TMA fetches the operands that kernels/gemm_operands.cuh describes.
//
// TMA takes several times as long to fill a row with zeros as to fetch one. So what lies
// past the end of m or n is left out wherever it can be. That part of a tile then holds leftovers,
// which reach only sums that are never stored.
#pragma once

#include "gemm_operands.cuh"
#include "tma.cuh"

namespace tenslet {

/// A map has size one along a batch axis that its operand is broadcast over.
template <int batch_rank>
TS_DEVICE Coordinates corner_in(const Matrix& matrix, const BatchIndex& batch, int row,
                                int column) {
  Coordinates corner{column, row};
#pragma unroll
  for (int axis = 0; axis < batch_rank; ++axis) {
    corner.at[2 + axis] = matrix.batch_strides[axis] != 0 ? batch.at[axis] : 0;
  }
  return corner;
}

/// Fills OperandTiles, of which only the first `present` along m or n may exist. Each of `shares`
/// blocks fetches its share of a panel's rows, for all of them. Only in a pair may a block have
/// nothing to fetch.
template <class Tile, int rank, int shares, bool may_be_empty, bool is_read_once = false>
struct OperandMaps {
  static constexpr int share_rows = Tile::rows / shares;

  TensorMap<rank> whole;
  /// For a k-major operand: its box has the rows that are left after the last whole share.
  TensorMap<rank> edge;

  TS_DEVICE void prefetch_descriptors(int extent) const {
    whole.prefetch_descriptor();
    if (Tile::k_major && extent % share_rows != 0) edge.prefetch_descriptor();
  }

  /// What all the shares of a tile bring.
  TS_DEVICE static u32 bytes(int present) {
    if constexpr (Tile::k_major) {
      return min(present, Tile::rows) * Tile::row_bytes;
    } else {
      return min(ceil_div(present, Tile::panel_columns), Tile::panels) * Tile::panel_bytes;
    }
  }

  TS_DEVICE const TensorMap<rank>& for_rows(int present) const {
    return Tile::k_major && present < share_rows ? edge : whole;
  }

  TS_DEVICE void load(u32 to, Coordinates corner, int present, Barrier done, int share = 0) const {
    to += share * share_rows * Tile::swizzle;
    corner.at[1] += share * share_rows;
    if constexpr (Tile::k_major) present -= share * share_rows;
#pragma unroll
    for (int panel = 0; panel < Tile::panels; ++panel) {
      if ((panel > 0 || may_be_empty) && panel * Tile::panel_columns >= present) break;
      if constexpr (is_read_once) {
        for_rows(present).load_once(to, corner, done);
      } else if constexpr (shares == 1) {
        for_rows(present).load(to, corner, done);
      } else {
        for_rows(present).multicast(to, corner, done, (1 << shares) - 1);
      }
      to += Tile::panel_bytes;
      corner.at[0] += Tile::panel_columns;
    }
  }
};

/// The axes of patches' map are channel, x, y and image. Those of the weights that go with them are
/// the matrix's two, then the tap's x and y. Neither has groups.
template <class Config, class TileA, class TileB>
struct GemmMaps {
  static constexpr int multicast = Config::pair ? 2 : 1;
  static constexpr int matrix_rank = 2 + Config::batch_rank;

  OperandMaps<TileA, Config::a_is_patches ? 4 : matrix_rank, 1, Config::pair> a;
  OperandMaps<TileB, Config::a_is_patches || Config::b_is_patches ? 4 : matrix_rank, multicast,
              Config::pair && TileB::k_major, Config::streams_b>
      b;

  /// One tile's way through its operands.
  struct Reader {
    const GemmMaps& maps;
    const GemmOperands<Config>& operands;
    const GemmSizes& sizes;
    TilePlace place;

    /// What the copies of one step bring.
    TS_DEVICE u32 bytes() const { return maps.a.bytes(rows()) + maps.b.bytes(columns()); }

    TS_DEVICE void load_a(u32 to, int step, Barrier done) const {
      if constexpr (Config::a_is_patches) {
        const Patches& patches = operands.patches;
        load_patches(maps.a.for_rows(rows()), to, patches.pixel(place.row),
                     patches.chunk(step, Config::tile_k), done);
      } else {
        maps.a.load(to, corner<TileA>(operands.a, place.row, step), rows(), done);
      }
    }

    /// `block` is this one's rank in its pair.
    TS_DEVICE void load_b(u32 to, int step, Barrier done, int block) const {
      if constexpr (Config::b_is_patches) {
        static_assert(TileB::panel_columns == Patches::panel && multicast == 1);
        const Patches& patches = operands.patches;
        const Patches::Pixel pixel = patches.pixel(operands.k_of(sizes, place, step));
#pragma unroll
        for (int panel = 0; panel < TileB::panels; ++panel) {
          if (panel > 0 && panel * Patches::panel >= columns()) break;
          load_patches(maps.b.whole, to + panel * TileB::panel_bytes, pixel,
                       patches.chunk(place.column / Patches::panel + panel, Patches::panel), done);
        }
      } else {
        maps.b.load(to, b_corner(step), columns(), done, block);
      }
    }

   private:
    /// From the tile's corner on. The lower tile of a pair may have none.
    TS_DEVICE int rows() const { return max(sizes.m - place.row, 0); }
    TS_DEVICE int columns() const { return sizes.n - place.column; }

    template <class Tile>
    TS_DEVICE Coordinates corner(const Matrix& matrix, int along, int step) const {
      const int k = operands.k_of(sizes, place, step);
      return corner_in<Config::batch_rank>(matrix, place.batch, Tile::k_major ? along : k,
                                           Tile::k_major ? k : along);
    }

    TS_DEVICE Coordinates b_corner(int step) const {
      Coordinates at = corner<TileB>(operands.b, place.column, step);
      if constexpr (Config::a_is_patches) {
        const Patches::Chunk chunk = operands.patches.chunk(step, Config::tile_k);
        at.at[2] = chunk.tap[1];
        at.at[3] = chunk.tap[0];
      }
      return at;
    }

    template <class Map>
    TS_DEVICE static void load_patches(const Map& map, u32 to, const Patches::Pixel& pixel,
                                       const Patches::Chunk& chunk, Barrier done) {
      map.load_im2col(to, {chunk.channel, pixel.x, pixel.y, pixel.image}, chunk.x, chunk.y, done);
    }
  };
};

}  // namespace tenslet
