// What the threads of a block copy into a tile, line by line.
#pragma once

#include "common.cuh"

namespace tenslet {

/// The start of one line of an operand, along its faster axis.
template <class T>
struct Line {
  const T* first;
  /// If not, the line is zeros.
  bool exists;
};

/// A part of a matrix, as `count` lines of `length` elements that lie `stride` apart.
/// Either number may be negative, or larger than the tile.
template <class T>
struct MatrixLines {
  using Element = T;

  const T* first;
  i64 pitch;
  i64 stride;
  int count;
  int length;

  TS_DEVICE Line<T> line(int index) const { return {first + index * pitch, index < count}; }
};

}  // namespace tenslet
