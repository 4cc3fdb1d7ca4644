// Resampling, in which each element of a result is a weighted sum of a few of x's, its taps.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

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

/// A tap: the element of x that it reads, and its weight.
struct Tap {
  Term index;
  Term weight;
};

/// The int32 indices and the float32 weights of taps, each [taps, results].
struct TapTable {
  Tensor indices;
  Tensor weights;
};

/// A table of each shape, all in one launch, of formula(the table's number, tap, result).
std::vector<TapTable> tabulate_taps(std::string_view operation, std::span<const Shape> shapes,
                                    Device device,
                                    const std::function<Tap(std::size_t, Term, Term)>& formula);

/// `index_select` that keeps x's order of axes in memory, with the axes of `indices` for `axis`.
Tensor gather_taps(const Tensor& x, int axis, const Tensor& indices);

/// The sum of taps * weights along `axis`, as `dtype` and laid out like the taps, to which the
/// float32 weights broadcast. There is no gradient. Unless there are just two, a tap whose weight
/// is zero is left out even if it is not finite, so such taps can fill a table.
Tensor weighted_sum(std::string_view operation, const Tensor& taps, const Tensor& weights, int axis,
                    DType dtype);

/// Gives `weights` axes of size one at its end, until its first is `axis` of a tensor of `rank`.
Tensor aligned_to(Tensor weights, int axis, int rank);

/// Whether x's device can sum taps as it gathers them.
bool has_resample_kernel(const Tensor& x);

/// Does that along `axis`, into `result` and without a gradient. The table may also have the
/// result's axes before and after its own two, and then broadcasts along them.
void resample_into(std::string_view operation, const Tensor& x, int axis, const TapTable& table,
                   const Tensor& result);

/// Along one axis, on any device, and with a gradient for x.
Tensor resample(std::string_view operation, const Tensor& x, int axis, const TapTable& table,
                DType dtype);

}  // namespace tenslet::ops
