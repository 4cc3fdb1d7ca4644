// Resampling, in which each element of a result is a weighted sum of a few of x's, its taps.
#pragma once

#include <string_view>

#include <tenslet/tensor.hpp>

#include "ops/formula.hpp"

namespace tenslet::ops {

/// The weight of a tap at `distance` pixels, in Keys's cubic convolution with the parameter `a`.
Term cubic_weight(Term distance, float a);
/// Its derivative.
Term cubic_slope(Term distance, float a);
/// PyTorch's and OpenCV's choice of `a`.
constexpr float sharp_cubic = -0.75F;

/// A matrix of formula(row, column), which takes them as i32. It is made on the device.
template <class Formula>
Tensor tabulate(std::string_view operation, const Shape& shape, DType dtype, Device device,
                const Formula& formula) {
  MapBuilder map(operation);
  const Term at = position(map, ir::Type::i32);
  const Term columns = at.scalar(shape[1]);
  Tensor table = empty(shape, dtype, device);
  map.store(formula(at / columns, at % columns).value, table);
  return table;
}

/// `index_select` that keeps x's order of axes in memory, with the axes of `indices` for `axis`.
Tensor gather_taps(const Tensor& x, int axis, const Tensor& indices);

/// The sum of taps * weights along `axis`, as `dtype` and laid out like the taps, to which the
/// float32 weights broadcast. Only the taps get a gradient. Among more than two, a tap whose weight
/// is zero is left out even if it is not finite, so such taps can fill a table.
Tensor weighted_sum(std::string_view operation, const Tensor& taps, const Tensor& weights, int axis,
                    DType dtype);

/// Gives `weights` axes of size one at its end, until its first is `axis` of a tensor of `rank`.
Tensor aligned_to(Tensor weights, int axis, int rank);

/// Along one axis, by tables of indices and weights [taps, results].
Tensor resample(std::string_view operation, const Tensor& x, int axis, const Tensor& indices,
                const Tensor& weights, DType dtype);

}  // namespace tenslet::ops
