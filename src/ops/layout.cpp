#include "ops/layout.hpp"

#include <numeric>

#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::ops {
namespace {

/// Shorter rows stay dense: padding would waste too large a share of their memory.
constexpr std::int64_t shortest_padded_row = 256;
/// A cache line, so that no two rows share one.
constexpr std::int64_t padded_pitch_bytes = 128;

/// Positive if axis `a` lies outside axis `b` in memory, negative if inside, and zero if unknown.
int compare_axes(std::span<const Tensor> tensors, int a, int b) {
  for (const Tensor& tensor : tensors) {
    const Shape& shape = tensor.shape();
    const Strides& strides = tensor.strides();
    if (shape[a] <= 1 || shape[b] <= 1 || strides[a] == 0 || strides[b] == 0) continue;
    if (strides[a] != strides[b]) return strides[a] > strides[b] ? 1 : -1;
  }
  return 0;
}

/// Elements from the start of one row to the next.
std::int64_t padded_pitch(std::int64_t length, DType dtype, Device device) {
  if (length < shortest_padded_row) return length;
  const auto element_bytes = static_cast<std::int64_t>(size_of(dtype));
  const std::int64_t alignment = row_alignment(device);
  const std::int64_t multiple = std::lcm(alignment, padded_pitch_bytes) / element_bytes;
  const bool aligned = length % alignment * element_bytes % alignment == 0;
  const bool can_grow = length <= std::numeric_limits<std::int64_t>::max() - multiple;
  return aligned || !can_grow ? length : round_up(length, multiple);
}

/// The strides of a tensor that fills `extents`, with its axes in `order`.
Strides strides_in_order(const Shape& extents, const Dims& order) {
  Strides strides = extents;
  std::int64_t stride = 1;
  for (int at = order.size() - 1; at >= 0; --at) {
    const auto axis = static_cast<int>(order[at]);
    strides[axis] = stride;
    require(!__builtin_mul_overflow(stride, std::max<std::int64_t>(extents[axis], 1), &stride),
            "a result of shape {} has more elements than can be counted", extents);
  }
  return strides;
}

Dims row_major_order(const Shape& shape) {
  Dims order = shape;
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

Dims memory_order(std::span<const Tensor> tensors) {
  // An insertion sort, since axes without a say make the comparison too weak for std::sort.
  Dims order = row_major_order(tensors.front().shape());
  for (int next = order.size() - 2; next >= 0; --next) {
    int at = next;
    for (int inner = next + 1; inner < order.size(); ++inner) {
      const int sign =
          compare_axes(tensors, static_cast<int>(order[at]), static_cast<int>(order[inner]));
      if (sign > 0) break;
      if (sign < 0) {
        std::rotate(&order[at], &order[at] + 1, &order[inner] + 1);
        at = inner;
      }
    }
  }
  return order;
}

Dims inverse_order(const Dims& order) {
  Dims inverse = order;
  for (int at = 0; at < order.size(); ++at) inverse[static_cast<int>(order[at])] = at;
  return inverse;
}

Tensor empty_in_order(const Shape& shape, const Dims& order, DType dtype, Device device) {
  if (is_row_major(order)) return empty(shape, dtype, device);
  return empty_strided(shape, strides_in_order(shape, order), dtype, device);
}

Tensor empty_padded(const Shape& shape, DType dtype, Device device) {
  const bool several_rows =
      !shape.empty() && std::any_of(shape.begin(), shape.end() - 1, [](auto n) { return n > 1; });
  if (!several_rows) return empty(shape, dtype, device);
  Shape extents = shape;
  extents[-1] = padded_pitch(shape[-1], dtype, device);
  return empty_strided(shape, strides_in_order(extents, row_major_order(shape)), dtype, device);
}

bool is_padded(const Tensor& x) {
  const Shape& shape = x.shape();
  const Strides& strides = x.strides();
  return shape.size() >= 2 && strides[-1] == 1 && strides[-2] > shape[-1] &&
         strides[-2] == padded_pitch(shape[-1], x.dtype(), x.device());
}

Tensor empty_like(std::span<const Tensor> operands, const Dims& order, DType dtype) {
  const Tensor& first = operands.front();
  if (is_row_major(order) && std::ranges::any_of(operands, is_padded)) {
    return empty_padded(first.shape(), dtype, first.device());
  }
  return empty_in_order(first.shape(), order, dtype, first.device());
}

}  // namespace tenslet::ops
