// Where a GEMM's operands come from. Either is a matrix, or for implicit GEMM one of them is the
// im2col patches of an image: a matrix with a row for each pixel of a convolution's result, and a
// column for each tap and channel of its window, that exists nowhere in memory.
//
// With `a_is_patches`, k runs over taps and channels, and b is the weights. With `b_is_patches`, k
// runs over pixels, and the product is the weights' gradient. With `splits_k`, the innermost batch
// axis counts the splits of split-K, whose products another kernel adds up.
#pragma once

#include "gemm_problem.cuh"
#include "layout.cuh"
#include "lines.cuh"

namespace tenslet {

/// Pairs are along the height, then the width.
struct Patches {
  /// When patches are b, each tap's channels are padded to a multiple of this.
  static constexpr int panel = 64;

  /// Of the image: its batch, height and width. Its channels are adjacent.
  i64 strides[3];
  /// Of the weights.
  i64 tap_strides[2];
  Divisor<u32> out_height;
  Divisor<u32> out_width;
  Divisor<u32> taps_across;
  /// A tap's channels are cut into this many chunks: steps of k, or panels.
  Divisor<u32> chunks;
  u32 last_chunk;
  int pixels;
  int channels;
  int size[2];
  int stride[2];
  /// The first pixel's first tap falls at `corner` + `first_tap`, and no tap falls before `corner`.
  int corner[2];
  int first_tap[2];
  /// Negative where the taps run backwards.
  int dilation[2];

  /// The corner of one pixel's window.
  struct Pixel {
    int image;
    int y;
    int x;
  };

  struct Chunk {
    int tap[2];
    /// From a window's corner.
    int y;
    int x;
    int channel;
  };

  TS_DEVICE Pixel pixel(u32 index) const {
    const int column = static_cast<int>(out_width.split(index));
    const int row = static_cast<int>(out_height.split(index));
    return {static_cast<int>(index), row * stride[0] + corner[0], column * stride[1] + corner[1]};
  }

  TS_DEVICE i64 offset_of(const Pixel& pixel) const {
    return pixel.image * strides[0] + pixel.y * strides[1] + pixel.x * strides[2];
  }

  TS_DEVICE Chunk chunk(u32 index, int chunk_channels) const {
    index = min(index, last_chunk);
    const int channel = static_cast<int>(chunks.split(index)) * chunk_channels;
    const int across = static_cast<int>(taps_across.split(index));
    const int down = static_cast<int>(index);
    return {{down, across},
            first_tap[0] + down * dilation[0],
            first_tap[1] + across * dilation[1],
            channel};
  }
};

/// One step's part of the patches: some channels of one tap, with a line for each pixel.
template <class T>
struct PatchLines {
  static constexpr i64 stride = 1;

  const Patches& patches;
  const T* first;
  Patches::Chunk chunk;
  int first_pixel;
  int length;

  TS_DEVICE Line<T> line(int index) const {
    const Patches::Pixel pixel = patches.pixel(first_pixel + index);
    const i64* strides = patches.strides;
    const T* corner = first + patches.offset_of(pixel);
    const bool inside = static_cast<u32>(pixel.y + chunk.y) < patches.size[0] &&
                        static_cast<u32>(pixel.x + chunk.x) < patches.size[1];
    return {corner + (chunk.y * strides[1] + chunk.x * strides[2] + chunk.channel),
            inside && first_pixel + index < patches.pixels};
  }
};

template <class Config>
struct GemmOperands {
  /// Both as [m or n, k]. For patches, only the address and the batch strides count.
  Matrix a;
  Matrix b;
  Patches patches;

  /// Where a tile's step starts along k. With patches as a, it is counted in channels of one tap.
  TS_DEVICE int k_of(const GemmSizes& sizes, const TilePlace& place, int step) const {
    if constexpr (Config::a_is_patches) return patches.chunk(step, Config::tile_k).channel;
    return ((Config::splits_k ? place.batch.at[0] * sizes.steps : 0) + step) * Config::tile_k;
  }

  TS_DEVICE auto a_lines(const GemmSizes& sizes, const TilePlace& place, int step) const {
    using T = typename Config::ElementA;
    const T* first = a.of<T>(place.batch);
    if constexpr (Config::a_is_patches) {
      return patch_lines(first, patches.chunk(step, Config::tile_k), place.row);
    } else {
      return matrix_lines<Config::a_k_major>(a, first, place.row, sizes.m, k_of(sizes, place, step),
                                             sizes.k);
    }
  }

  /// With patches as b, a tile lies within one panel.
  TS_DEVICE auto b_lines(const GemmSizes& sizes, const TilePlace& place, int step) const {
    using T = typename Config::ElementB;
    const T* first = b.of<T>(place.batch);
    const int k = k_of(sizes, place, step);
    if constexpr (Config::b_is_patches) {
      Patches::Chunk chunk = patches.chunk(place.column / Patches::panel, Patches::panel);
      chunk.channel += place.column % Patches::panel;
      return patch_lines(first, chunk, k);
    } else {
      if constexpr (Config::a_is_patches) {
        const Patches::Chunk chunk = patches.chunk(step, Config::tile_k);
        first += chunk.tap[0] * patches.tap_strides[0] + chunk.tap[1] * patches.tap_strides[1];
      }
      return matrix_lines<Config::b_k_major>(b, first, place.column, sizes.n, k, sizes.k);
    }
  }

 private:
  template <bool k_major, class T>
  TS_DEVICE static MatrixLines<T> matrix_lines(const Matrix& matrix, const T* first, int along,
                                               int extent, int k, int depth) {
    first += along * matrix.row_stride + k * matrix.column_stride;
    if constexpr (k_major) {
      return {first, matrix.row_stride, matrix.column_stride, extent - along, depth - k};
    } else {
      return {first, matrix.column_stride, matrix.row_stride, depth - k, extent - along};
    }
  }

  template <class T>
  TS_DEVICE PatchLines<T> patch_lines(const T* first, const Patches::Chunk& chunk,
                                      int pixel) const {
    return {patches, first, chunk, pixel, patches.channels - chunk.channel};
  }
};

}  // namespace tenslet
