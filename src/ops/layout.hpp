// How results are laid out in memory.
#pragma once

#include <span>

#include <tenslet/tensor.hpp>

namespace tenslet::ops {

/// The axes of tensors of one rank, from the outermost in memory to the innermost. Where they
/// disagree the earliest decides, and where none has a say the order is row-major.
Dims memory_order(std::span<const Tensor> tensors);

inline bool is_row_major(const Dims& order) { return std::is_sorted(order.begin(), order.end()); }

/// A view with at least `rank` axes, of which the new ones come first.
inline Tensor with_rank(Tensor x, int rank) {
  while (x.rank() < rank) x = x.unsqueeze(0);
  return x;
}

/// The permutation that undoes `order`.
Dims inverse_order(const Dims& order);

/// As `contiguous`, but never x itself.
inline Tensor row_major_copy(const Tensor& x) {
  return x.is_contiguous() ? x.clone() : x.contiguous();
}

/// Without gaps, and with its axes in `order`.
Tensor empty_in_order(const Shape& shape, const Dims& order, DType dtype, Device device);

/// Row-major, but long rows are padded if otherwise they would miss the device's alignment.
Tensor empty_padded(const Shape& shape, DType dtype, Device device);

/// Whether x has the gaps that `empty_padded` leaves.
bool is_padded(const Tensor& x);

/// For a result that is computed from `operands`, which have its shape and the given
/// `memory_order`. It inherits that order, and their padding: the activation after a product is
/// fused into it and feeds the next, and both want the aligned rows.
Tensor empty_like(std::span<const Tensor> operands, const Dims& order, DType dtype);

}  // namespace tenslet::ops
