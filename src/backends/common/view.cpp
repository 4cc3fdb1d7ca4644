#include "backends/common/view.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace tenslet::common {

std::vector<View> views_of(const ir::Problem& problem) {
  std::vector<View> views;
  for (const auto* operands : {&problem.inputs, &problem.outputs}) {
    for (const ir::Operand& operand : *operands) {
      views.push_back({operand, {.operand = static_cast<int>(views.size())}});
    }
  }
  return views;
}

View as_bits(View view) {
  const std::size_t bytes = size_of(view.dtype);
  view.dtype = bytes == 1 ? uint8 : bytes == 2 ? uint16 : bytes == 4 ? uint32 : uint64;
  return view;
}

View transposed(View view) {
  std::swap(view.shape[-1], view.shape[-2]);
  std::swap(view.strides[-1], view.strides[-2]);
  return view;
}

View last_axis_first(View view) {
  std::rotate(view.shape.begin(), view.shape.end() - 1, view.shape.end());
  std::rotate(view.strides.begin(), view.strides.end() - 1, view.strides.end());
  return view;
}

void narrow(View& view, int axis, std::int64_t first, std::int64_t last) {
  const std::int64_t offset =
      first * view.strides[axis] * static_cast<std::int64_t>(size_of(view.dtype));
  view.shape[axis] = last - first;
  view.place.offset += offset;
  view.alignment = 1 << std::countr_zero(static_cast<std::uint64_t>(offset | view.alignment));
}

View broadcast_along_last(View view, const Shape& shape) {
  while (view.strides.size() < shape.size()) view.strides.push_back(0);
  view.shape = shape;
  return view;
}

std::vector<View> broadcast_to_first(std::span<const View> views) {
  std::vector<View> result(views.begin(), views.end());
  const Shape& shape = views.front().shape;
  for (View& view : result) {
    while (view.strides.size() < shape.size()) view.strides.insert(0, 0);
    view.shape = shape;
  }
  return result;
}

}  // namespace tenslet::common
