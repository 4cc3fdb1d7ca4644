// The argument checks that operations share. Each throws an ArgumentError that names `operation`.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <tenslet/tensor.hpp>

namespace tenslet::ops {

void require_arithmetic(std::string_view operation, DType dtype);
void require_float(std::string_view operation, std::string_view argument, DType dtype);
void require_same_device(std::string_view operation, const Tensor& a, const Tensor& b);
/// That they have one float dtype and one device, as the operands of a matrix product must.
void require_factors(std::string_view operation, const Tensor& a, const Tensor& b);
/// That they are integers which could index an axis of that size.
void require_indices(std::string_view operation, const Tensor& indices, std::int64_t size);
/// An embedding's `padding_idx`, counted from the front of `count` rows.
std::optional<std::int64_t> padding_row(std::string_view operation,
                                        std::optional<std::int64_t> padding_idx,
                                        std::int64_t count);
/// That x [..., in], a weight of shape [out, in] and a float bias [out] belong together.
void require_linear(std::string_view operation, const Tensor& x, const Shape& weight,
                    const std::optional<Tensor>& bias);
/// For an operation whose result has a size that depends on the data: that no trace is under way.
/// It throws UnsupportedError, which says what to use `instead`.
void require_eager(std::string_view operation, std::string_view instead);

/// The axes counted from the front, in their order. None may come twice. As in PyTorch, a tensor of
/// no axes takes axis 0 or -1.
Dims checked_axes(std::string_view operation, const Dims& axes, int rank);

/// The shape that both broadcast to, if there is one.
std::optional<Shape> broadcast_shape(const Shape& a, const Shape& b);

}  // namespace tenslet::ops
