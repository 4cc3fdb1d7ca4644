#include "ir/operand.hpp"

#include <algorithm>

namespace tenslet::ir {

std::int64_t Operand::extent_bytes() const {
  std::int64_t last = 0;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 0) return 0;
    last += (shape[axis] - 1) * strides[axis];
  }
  return (last + 1) * static_cast<std::int64_t>(size_of(dtype));
}

int merge_axes(std::span<Operand> operands, int first, int last) {
  for (int axis = last - 1; axis >= first; --axis) {
    const std::int64_t size = operands.front().shape[axis];
    const bool joins_next = axis + 1 < last && std::ranges::all_of(operands, [&](const Operand& x) {
                              return x.strides[axis] == x.strides[axis + 1] * x.shape[axis + 1];
                            });
    if (size != 1 && !joins_next) continue;
    for (Operand& operand : operands) {
      if (size != 1) operand.shape[axis + 1] *= size;
      operand.shape.erase(axis);
      operand.strides.erase(axis);
    }
    --last;
  }
  return last - first;
}

}  // namespace tenslet::ir
