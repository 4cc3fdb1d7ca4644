// IndexedWrite as every back end runs it, in two passes over the source's shape. The first notes,
// for each row of the output that is named, the last row of the source that names it. The second
// copies just those rows, so no element is written twice. The notes are an int32 for each row of
// the output, of which only the named ones are touched.
#pragma once

#include <cstdint>

#include "ir/operand.hpp"

namespace tenslet::ir {

/// The operands of the two passes, all in the source's shape. `View` is an `Operand`, or derives
/// from one.
template <class View>
struct IndexedWriteOperands {
  IndexedWriteOperands(const View& from, const View& chosen, const View& to)
      : source(from),
        indices(chosen),
        output(to),
        size(to.shape[-2]),
        row_stride(size == 1 ? 0 : to.strides[-2]) {
    const Strides zeros = Strides::filled(source.rank(), 0);
    indices.shape = output.shape = source.shape;
    indices.strides.push_back(0);
    output.strides[-2] = 0;
    rows = writers = {.dtype = int32, .shape = source.shape, .strides = zeros};
    rows.strides[-2] = 1;
    // Batches that share their indices share their notes.
    for (int axis = source.rank() - 3; axis >= 0; --axis) {
      if (indices.strides[axis] == 0) continue;
      writers.strides[axis] = writer_count;
      writer_count *= source.shape[axis];
    }
  }

  /// Whether two rows of the source could have one index.
  bool may_repeat() const { return source.shape[-2] > 1; }

  /// The part of an operand that the first pass visits: each index once.
  template <class Whole>
  Whole first_pass(Whole operand) const {
    for (int axis = 0; axis < operand.rank(); ++axis) {
      if (rows.strides[axis] == 0 && writers.strides[axis] == 0) operand.shape[axis] = 1;
    }
    return operand;
  }

  View source;
  View indices;
  /// At its row 0. An index moves it on by `row_stride`.
  View output;
  /// It has no memory: an element's offset is its row of the source.
  Operand rows;
  /// The notes, at the output's row 0. An index moves them on by one.
  Operand writers;
  /// The output's rows.
  std::int64_t size;
  std::int64_t row_stride;
  std::int64_t writer_count = size;
};

}  // namespace tenslet::ir
