// What a Tensor handle points at.
#pragma once

#include <cstdint>
#include <string_view>

#include <tenslet/tensor.hpp>

#include "runtime/view.hpp"

namespace tenslet {

/// Copies of a handle share one state. Each view has its own, and shares only the storage.
struct detail::TensorState {
  runtime::View view;
};

/// The most elements, and the most bytes, that a tensor may span. It leaves room to add a few such
/// numbers, or to count their bytes, without overflow.
inline constexpr std::int64_t max_extent = std::int64_t{1} << 59;

inline const runtime::View& view_of(const Tensor& tensor) { return tensor.state().view; }

Tensor make_tensor(runtime::View view);

/// Throws, naming `operation`, if a size is negative or there are too many elements.
void check_shape(std::string_view operation, const Shape& shape);

/// Also checks the strides, and that the layout spans no more than `max_extent` bytes.
void check_layout(std::string_view operation, const ir::Operand& layout);

/// Gives `axis` counted from the front. Throws, naming `operation`, if it is not among `rank`.
int checked_axis(std::string_view operation, std::int64_t axis, int rank);

/// The view with one element left along each broadcast axis.
Tensor without_repeats(const Tensor& tensor);

}  // namespace tenslet
