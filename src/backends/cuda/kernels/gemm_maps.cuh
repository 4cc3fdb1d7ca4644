// How Hopper's copy engine fetches the operands that kernels/gemm_operands.cuh describes.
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

/// The axes of patches' map are channel, x, y and image. Those of the weights that go with them are
/// the matrix's two, then the tap's x and y. Neither has groups.
template <class Config, class TileA, class TileB>
struct GemmMaps {
  static constexpr int multicast = Config::pair ? 2 : 1;
  static constexpr int matrix_rank = 2 + Config::batch_rank;

  TensorMap<Config::a_is_patches ? 4 : matrix_rank> a;
  TensorMap<Config::a_is_patches || Config::b_is_patches ? 4 : matrix_rank> b;

  /// One tile's way through its operands.
  struct Reader {
    const GemmMaps& maps;
    const GemmOperands<Config>& operands;
    const GemmSizes& sizes;
    TilePlace place;

    TS_DEVICE void load_a(u32 to, int step, Barrier done) const {
      if constexpr (Config::a_is_patches) {
        const Patches& patches = operands.patches;
        load_patches(maps.a, to, patches.pixel(place.row), patches.chunk(step, Config::tile_k),
                     done);
      } else {
        load_tile<TileA>(to, maps.a, corner<TileA>(operands.a, place.row, step), done);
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
          load_patches(maps.b, to + panel * TileB::panel_bytes, pixel,
                       patches.chunk(place.column / Patches::panel + panel, Patches::panel), done);
        }
      } else {
        load_tile<TileB, multicast>(to, maps.b, b_corner(step), done, block);
      }
    }

   private:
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
      map.load_pixels(to, {chunk.channel, pixel.x, pixel.y, pixel.image}, chunk.x, chunk.y, done);
    }
  };
};

}  // namespace tenslet
