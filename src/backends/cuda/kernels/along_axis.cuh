// The operands of Sort and Scan, which are rows along an axis of any stride. plan/along_axis.hpp
// fills this in.
#pragma once

#include "operands.cuh"

namespace tenslet {

template <class T, class Index>
struct StridedRow {
  T* first;
  Index step;

  TS_DEVICE T& operator[](Index position) const { return first[position * step]; }
};

template <class OperandTypes, int rank>
struct AlongAxis {
  using Operands = OperandTypes;
  using Index = typename Operands::Index;

  Operands operands;
  typename Operands::template Layout<rank> rows;
  Index steps[Operands::position];
  /// Of the input's rows.
  u32 length;

  TS_DEVICE Index row_count() const { return rows.packets; }

  /// One row of an operand, whose elements are taken for `T`.
  template <class T>
  TS_DEVICE StridedRow<T, Index> row_of(int operand, Index row) const {
    return {static_cast<T*>(operands.addresses[operand]) + rows.locate(row).offsets[operand],
            steps[operand]};
  }
};

}  // namespace tenslet
