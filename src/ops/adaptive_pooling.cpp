// Pools to a given size. Where it divides the image's, the windows are a view. Elsewhere they
// differ in length, and are gathered with their last element repeated up to the longest.
#include <algorithm>
#include <limits>
#include <utility>

#include <tenslet/indexing.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/formula.hpp"
#include "ops/pooling.hpp"
#include "ops/taps.hpp"
#include "ops/windows.hpp"

namespace tenslet {
namespace {

using ops::Term;

/// The windows along one axis, from `length` elements to `count`.
struct AdaptiveAxis {
  std::int64_t length;
  std::int64_t count;

  bool is_even() const { return count == 0 || length % count == 0; }
  std::int64_t taps() const {
    return count == 0 ? 1 : ceil_div(length, count) + (is_even() ? 0 : 1);
  }

  /// A table [taps, count] of formula(the tap's position, the window's start, the window's end).
  template <class Formula>
  Tensor table(std::string_view name, DType dtype, Device device, const Formula& formula) const {
    const bool is_wide = length + count > std::numeric_limits<std::int32_t>::max() / (count + 1);
    return ops::tabulate(name, {taps(), count}, dtype, device, [&](Term tap, Term window) {
      const ir::Type type = is_wide ? ir::Type::i64 : ir::Type::i32;
      const Term at = window.to(type);
      const Term from = at.scalar(length);
      const Term to = at.scalar(count);
      const Term start = (at * from / to).to(ir::Type::i32);
      const Term end = (((at + 1) * from + to - 1) / to).to(ir::Type::i32);
      return formula(start + tap, start, end);
    });
  }

  Tensor indices(std::string_view name, Device device) const {
    return table(name, int32, device,
                 [](Term at, Term /*start*/, Term end) { return at(ir::Op::minimum, end - 1); });
  }

  Tensor weights(std::string_view name, Device device) const {
    return table(name, float32, device, [](Term at, Term start, Term end) {
      return only_where(less(at, end), 1 / (end - start).to(ir::Type::f32));
    });
  }
};

/// The shape of the result, in which -1 has become x's size.
Shape result_shape(std::string_view name, const Tensor& x, const Dims& size) {
  ops::require_image(name, x, size.size());
  ops::require_pixels(name, x, size.size());
  Shape shape = x.shape();
  for (int axis = -size.size(); axis < 0; ++axis) {
    require(size[axis] >= -1 && std::max(size[axis], shape[axis]) < ops::position_limit,
            "{}: sizes must be under 2^30 and not negative, but are to go from {} to {}", name,
            ops::spatial_shape(x, size.size()), size);
    if (size[axis] >= 0) shape[axis] = size[axis];
  }
  return shape;
}

/// Each of the last `axes` axes of x becomes two: the taps, and then the windows.
Tensor windows_of(std::string_view name, Tensor x, const Shape& shape, int axes) {
  for (int axis = shape.size() - 1; axis >= shape.size() - axes; --axis) {
    const AdaptiveAxis along{x.size(axis), shape[axis]};
    if (along.is_even()) {
      x = unflatten(x.slice(axis, 0, along.count * along.taps()), axis, {along.count, along.taps()})
              .transpose(axis, axis + 1);
    } else {
      x = ops::gather_taps(x, axis, along.indices(name, x.device()));
    }
  }
  return x;
}

/// Where `windows_of` puts the taps.
Dims tap_axes(int rank, int axes) {
  Dims taps;
  for (int axis = 0; axis < axes; ++axis) taps.push_back(rank - axes + 2 * axis);
  return taps;
}

/// The indices are undefined unless they are wanted, or the gradient needs them.
ValuesAndIndices adaptive_max_pool(std::string_view name, const Tensor& x, const Dims& size,
                                   bool wants_indices) {
  const int axes = size.size();
  const Shape shape = result_shape(name, x, size);
  const Dims taps = tap_axes(x.rank(), axes);
  const Tensor windows = windows_of(name, x.detach(), shape, axes);
  const Tensor maxima = max(windows, taps, true);
  ValuesAndIndices result{squeeze(maxima, taps).detach(), {}};
  if (!wants_indices && !autograd::needs(x)) return result;

  const Tensor positions = windows_of(name, ops::pixel_positions(name, x, axes), shape, axes);
  result.indices = ops::find_maxima(name, windows, positions, maxima, taps);
  if (autograd::needs(x)) {
    autograd::record(name, result.values, {x}, {result.indices},
                     [image = x.shape(), axes](autograd::Backward& backward) {
                       const Tensor& gradient = backward.gradient();
                       const Tensor none = zeros({}, gradient.dtype(), gradient.device());
                       const Tensor sums =
                           scatter_add(flatten(none.expand(image), -axes), -1,
                                       flatten(backward.saved(0), -axes), flatten(gradient, -axes));
                       backward.add(0, sums.reshape(image));
                     });
  }
  return result;
}

}  // namespace

Tensor ops::adaptive_avg_pool(std::string_view operation, const Tensor& x, const Dims& size) {
  const int axes = size.size();
  const Shape shape = result_shape(operation, x, size);
  Dims uneven;
  Shape between = shape;
  for (int axis = x.rank() - axes; axis < x.rank(); ++axis) {
    if (AdaptiveAxis{x.size(axis), shape[axis]}.is_even()) continue;
    uneven.push_back(axis);
    between[axis] = x.size(axis);
  }
  const auto even_means = [&](const Tensor& image) {
    return mean(windows_of(operation, image, between, axes), tap_axes(x.rank(), axes));
  };
  if (uneven.empty()) return even_means(x);

  Tensor result = between == x.shape() ? x : even_means(x.to(float32));
  for (int at = 0; at < uneven.size(); ++at) {
    const auto axis = static_cast<int>(uneven[at]);
    const AdaptiveAxis along{x.size(axis), shape[axis]};
    result = resample(operation, result, axis,
                      {along.indices(operation, x.device()), along.weights(operation, x.device())},
                      at + 1 == uneven.size() ? x.dtype() : float32);
  }
  return result;
}

Tensor adaptive_avg_pool1d(const Tensor& x, std::int64_t output_size) {
  return ops::adaptive_avg_pool("adaptive_avg_pool1d", x, ops::per_axis(output_size));
}

Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size) {
  return ops::adaptive_avg_pool("adaptive_avg_pool2d", x, ops::per_axis(output_size));
}

Tensor adaptive_avg_pool3d(const Tensor& x, Size3d output_size) {
  return ops::adaptive_avg_pool("adaptive_avg_pool3d", x, ops::per_axis(output_size));
}

Tensor adaptive_max_pool1d(const Tensor& x, std::int64_t output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", x, ops::per_axis(output_size), false).values;
}

Tensor adaptive_max_pool2d(const Tensor& x, Size2d output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", x, ops::per_axis(output_size), false).values;
}

Tensor adaptive_max_pool3d(const Tensor& x, Size3d output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", x, ops::per_axis(output_size), false).values;
}

ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& x, std::int64_t output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", x, ops::per_axis(output_size), true);
}

ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& x, Size2d output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", x, ops::per_axis(output_size), true);
}

ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& x, Size3d output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", x, ops::per_axis(output_size), true);
}

}  // namespace tenslet
