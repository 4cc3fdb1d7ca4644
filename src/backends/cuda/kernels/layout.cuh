// From a thread's number to the elements that it works on. plan/space.hpp fills these structs in.
//
// `Index` is u32 where every count and offset is under 2^31, and u64 otherwise.
#pragma once

#include "common.cuh"

namespace tenslet {

/// Divides by multiplying, exactly for any dividend whose top bit is clear.
template <class Index>
struct Divisor {
  Index value;
  Index multiplier;
  Index shift;

  /// Replaces `dividend` with the quotient, and returns the remainder.
  TS_DEVICE Index split(Index& dividend) const {
    const Index whole = dividend;
    if constexpr (sizeof(Index) == 4) {
      dividend = (__umulhi(whole, multiplier) + whole) >> shift;
    } else {
      dividend = (__umul64hi(whole, multiplier) + whole) >> shift;
    }
    return whole - dividend * value;
  }
};

/// The block's number, in a grid that goes on along z once x is full.
template <class Index>
TS_DEVICE Index block_index() {
  if constexpr (sizeof(Index) == 4) {
    return blockIdx.x;
  } else {
    return Index{blockIdx.z} * gridDim.x + blockIdx.x;
  }
}

template <class Index>
TS_DEVICE Index block_index(Traversal traversal) {
  return traversal.piece(block_index<Index>(),
                         Index{sizeof(Index) == 4 ? 1 : gridDim.z} * gridDim.x);
}

/// Where a packet, which is a few neighbours along one axis, lies in each operand.
template <class Index, int operands>
struct Location {
  /// Of the first element, counted in elements.
  Index offsets[operands];
  /// From one element to the next.
  Index steps[operands];
  /// How many elements exist: fewer than the width at the end of an axis, and none past it.
  int count;

  /// The same packet, moved to where `origin` lies along other axes.
  TS_DEVICE Location from(const Location& origin) const {
    Location moved = *this;
#pragma unroll
    for (int at = 0; at < operands; ++at) moved.offsets[at] += origin.offsets[at];
    if (origin.count == 0) moved.count = 0;
    return moved;
  }
};

/// Axes that several operands share, the innermost first. That one is cut into packets.
template <class Index, int rank, int operands>
struct Layout {
  /// Over all the axes.
  Index packets;
  /// Of the innermost axis, in elements.
  Index length;
  /// The innermost counts packets. The outermost is never needed.
  Divisor<Index> sizes[rank];
  Index strides[rank][operands];

  template <int width = 1>
  TS_DEVICE Location<Index, operands> locate(Index packet) const {
    Location<Index, operands> location{};
    Index rest = packet;
#pragma unroll
    for (int axis = 0; axis < rank; ++axis) {
      Index coordinate = axis + 1 < rank ? sizes[axis].split(rest) : rest;
      if (axis == 0) {
        coordinate *= width;
        const Index left = length - coordinate;
        if (packet < packets) location.count = width > 1 && left < width ? left : width;
      }
#pragma unroll
      for (int at = 0; at < operands; ++at) location.offsets[at] += coordinate * strides[axis][at];
    }
#pragma unroll
    for (int at = 0; at < operands; ++at) location.steps[at] = strides[0][at];
    return location;
  }
};

}  // namespace tenslet
