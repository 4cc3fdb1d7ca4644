#include "ops/checks.hpp"

#include <algorithm>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "tensor/state.hpp"

namespace tenslet::ops {

void require_arithmetic(std::string_view operation, DType dtype) {
  require(is_arithmetic(dtype),
          "{}: {} is only for storage; cast it to float32, float16, bfloat16, int32, int64 or "
          "bool first",
          operation, dtype);
}

void require_float(std::string_view operation, std::string_view argument, DType dtype) {
  require(is_float(dtype), "{}: {} must be float32, float16 or bfloat16, but is {}; cast it first",
          operation, argument, dtype);
}

void require_same_device(std::string_view operation, const Tensor& a, const Tensor& b) {
  require(a.device() == b.device(), "{}: operands must be on one device, but are on {} and {}",
          operation, a.device(), b.device());
}

void require_factors(std::string_view operation, const Tensor& a, const Tensor& b) {
  require_float(operation, "each operand", a.dtype());
  require(a.dtype() == b.dtype(), "{}: operands must have one dtype, but have {} and {}; cast one",
          operation, a.dtype(), b.dtype());
  require_same_device(operation, a, b);
}

void require_indices(std::string_view operation, const Tensor& indices, std::int64_t size) {
  require(indices.dtype() == int32 || indices.dtype() == int64,
          "{}: indices must be int32 or int64, but are {}", operation, indices.dtype());
  require(size > 0 || indices.numel() == 0, "{}: every index is out of range for a size of 0",
          operation);
}

std::optional<std::int64_t> padding_row(std::string_view operation,
                                        std::optional<std::int64_t> padding_idx,
                                        std::int64_t count) {
  if (!padding_idx) return std::nullopt;
  require(-count <= *padding_idx && *padding_idx < count,
          "{}: padding_idx must be in [{}, {}), but is {}", operation, -count, count, *padding_idx);
  return *padding_idx < 0 ? *padding_idx + count : *padding_idx;
}

void require_linear(std::string_view operation, const Tensor& x, const Shape& weight,
                    const std::optional<Tensor>& bias) {
  require(x.rank() > 0 && weight.size() == 2,
          "{}: expected x [..., in] and weight [out, in], but got {} and {}", operation, x.shape(),
          weight);
  require(x.size(-1) == weight[1], "{}: x has {} features, but weight {} expects {}", operation,
          x.size(-1), weight, weight[1]);
  if (!bias) return;
  require_float(operation, "bias", bias->dtype());
  require_same_device(operation, x, *bias);
  require(bias->rank() == 1 && bias->size(0) == weight[0],
          "{}: weight {} needs a bias [{}], but got {}", operation, weight, weight[0],
          bias->shape());
}

Dims checked_axes(std::string_view operation, const Dims& axes, int rank) {
  Dims checked;
  for (const std::int64_t given : axes) {
    const int axis = checked_axis(operation, given, std::max(rank, 1));
    require(std::ranges::count(checked, axis) == 0, "{}: {} names axis {} twice", operation, axes,
            axis);
    checked.push_back(axis);
  }
  return checked;
}

void require_eager(std::string_view operation, std::string_view instead) {
  require<UnsupportedError>(
      graph::Trace::current() == nullptr,
      "{}: the size of its result depends on the data, so it cannot be called "
      "inside compile; call it outside, or use {}",
      operation, instead);
}

std::optional<Shape> broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape shape = a;
  for (int axis = -b.size(); axis < 0; ++axis) {
    if (a[axis] == 1) {
      shape[axis] = b[axis];
    } else if (b[axis] != 1 && b[axis] != a[axis]) {
      return std::nullopt;
    }
  }
  return shape;
}

}  // namespace tenslet::ops
