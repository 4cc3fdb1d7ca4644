// What a convolution kernel that is no GEMM is told of its problem. Its epilogue's operands have a
// matrix for each row of each image: [batch, height, width, filters].
#pragma once

#include "gemm_problem.cuh"
#include "layout.cuh"

namespace tenslet {

/// Pairs are along the height, then the width.
template <class T>
struct ConvProblem {
  const T* image;
  /// Of the batch, height, width and channels.
  i64 image_strides[4];
  const T* weights;
  /// Of the groups, rows, columns, filters and channels.
  i64 weight_strides[5];
  int size[2];
  int padding[2];
  int out[2];
  /// Over all the groups.
  int channels;
  int filters;
  /// The result's images are cut into tiles.
  u32 tiles;
  Divisor<u32> tiles_down;
  Divisor<u32> tiles_across;
  Traversal traversal;

  struct Pixel {
    int image;
    int y;
    int x;
  };

  /// The first pixel of a tile of the result.
  TS_DEVICE Pixel corner_of(u32 tile, int height, int width) const {
    const int x = static_cast<int>(tiles_across.split(tile)) * width;
    const int y = static_cast<int>(tiles_down.split(tile)) * height;
    return {static_cast<int>(tile), y, x};
  }

  TS_DEVICE bool is_inside(int y, int x) const {
    return static_cast<u32>(y) < size[0] && static_cast<u32>(x) < size[1];
  }

  TS_DEVICE const T* element(int number, int y, int x, int channel) const {
    return image + number * image_strides[0] + y * image_strides[1] + x * image_strides[2] +
           channel * image_strides[3];
  }

  TS_DEVICE T weight(int group, int row, int column, int filter, int channel) const {
    return weights[group * weight_strides[0] + row * weight_strides[1] +
                   column * weight_strides[2] + filter * weight_strides[3] +
                   channel * weight_strides[4]];
  }

  // These two are for the epilogue.
  TS_DEVICE GemmSizes row_sizes() const { return {out[1], filters}; }
  TS_DEVICE static TilePlace place_of(const Pixel& pixel, int filter) {
    return {pixel.x, filter, {{pixel.y, pixel.image}}};
  }
};

}  // namespace tenslet
