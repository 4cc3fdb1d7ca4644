// grid_sample gathers the taps around each point, from x with its pixels flattened, and sums them.
// Their indices and weights are tables [batch, taps, points], which do not grow with the channels.
#include <limits>
#include <vector>

#include <tenslet/creation.hpp>
#include <tenslet/resampling.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ir/indexer.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "ops/taps.hpp"
#include "ops/windows.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ir::Type;
using ops::Tap;
using ops::Term;

constexpr std::string_view name = "grid_sample";

/// A value, and its derivative by one of the grid's coordinates.
struct Dual {
  Term value;
  Term slope;
};

/// A position in pixels, moved onto an axis of `size` as the padding says.
Dual padded(Dual at, Term size, const GridSampleOptions& options) {
  if (options.padding_mode == GridSamplePadding::zeros) return at;
  if (options.padding_mode == GridSamplePadding::reflection) {
    const float low = options.align_corners ? 0 : -0.5F;
    const Term span = options.align_corners ? size - 1 : size;
    const Term offset = at.value - low;
    const Term phase = only_where(less(0, span), offset(Op::abs) % (2 * span));
    const Term is_mirrored = at_most(span, phase);
    at = {select(is_mirrored, 2 * span - phase, phase) + low,
          select(equal(is_mirrored, less(offset, 0)), at.slope, -at.slope)};
  }
  const Term is_free = both(less(0, at.value), less(at.value, size - 1));
  return {at.value(Op::maximum, 0)(Op::minimum, size - 1), only_where(is_free, at.slope)};
}

/// The pixel that a tap reads along one axis, which may lie outside, and its weight.
struct AxisTap {
  Term pixel;
  Dual weight;
};

AxisTap axis_tap(Term coordinate, Term size, Term tap, const GridSampleOptions& options) {
  const Term half_span = 0.5F * (options.align_corners ? size - 1 : size);
  const Term unbounded = (coordinate + 1) * half_span;
  const Dual source{options.align_corners ? unbounded : unbounded - 0.5F, half_span};
  if (options.mode == GridSampleMode::bicubic) {
    const Term whole = source.value(Op::floor);
    const Term pixel = whole + (tap - 1);
    // Far outside, the four pixels round to one float, but their weights must still sum to one.
    const Term distance = (source.value - whole) - (tap - 1);
    return {padded({pixel, half_span}, size, options).value,
            {cubic_weight(distance, ops::sharp_cubic),
             cubic_slope(distance, ops::sharp_cubic) * source.slope}};
  }
  const auto [at, slope] = padded(source, size, options);
  if (options.mode == GridSampleMode::nearest) {
    return {at(Op::round), {at.constant(1), at.constant(0)}};
  }
  const Term first = at(Op::floor);
  const Term is_first = equal(tap, 0);
  return {first + tap,
          {select(is_first, first + 1 - at, at - first), select(is_first, -slope, slope)}};
}

/// The sampling of one x at one grid.
class Sampling {
 public:
  Sampling(const Tensor& x, const Tensor& grid, const GridSampleOptions& options)
      : options_(options),
        image_(ops::spatial_shape(x, x.rank() - 2)),
        is_channels_last_(x.size(1) > 1 && x.strides()[1] == 1),
        pixels_(flatten(x, 2)),
        points_(flatten(grid, 1, -2).unsqueeze(1)),
        taps_(arange(element_count(Shape::filled(image_.size(), taps_along())), int32, x.device())
                  .unsqueeze(1)) {
    ops::MapBuilder map(name);
    const Tap tap = tap_of(map, {});
    const std::vector<Tensor> tables =
        map.evaluate({{tap.index.value, int32}, {tap.weight.value, float32}});
    indices_ = flatten(tables[0], 1);
    weights_ = tables[1].unsqueeze(1);
  }

  /// [batch, channels, points].
  Tensor result() const {
    if (!ops::has_resample_kernel(pixels_)) {
      return ops::weighted_sum(name, gathered(), weights_, 2, pixels_.dtype());
    }
    Tensor samples = empty_like_pixels(points_.size(2));
    ops::resample_into(name, pixels_, 2, {indices_.reshape(weights_.shape()), weights_}, samples);
    return samples;
  }

  /// From the gradient [batch, channels, points], to [batch, channels, pixels].
  Tensor x_gradient(const Tensor& gradient) const {
    Tensor sums = empty_like_pixels(pixels_.size(2));
    // A row of channels is what a Scatter adds, so those are innermost.
    const Tensor terms =
        empty({gradient.size(0), taps_.size(0), gradient.size(2), gradient.size(1)}, float32,
              gradient.device());
    ops::MapBuilder map("grid_sample gradient");
    const Term given = load(map, gradient.unsqueeze(2));
    const Term weight = load(map, weights_);
    map.store(except_where(equal(weight, 0), given * weight).value, terms.permute({0, 3, 1, 2}));
    dispatch("grid_sample gradient", ir::Scatter{}, std::array{flatten(terms, 1, 2), indices_},
             std::array{sums.transpose(1, 2)}, ir::indexer_scalars("grid_sample gradient"));
    return sums;
  }

  /// Likewise, to [batch, points, coordinates].
  Tensor grid_gradient(const Tensor& gradient) const {
    ops::MapBuilder products("grid_sample gradient");
    const Term value = load(products, gathered());
    const Term product = value * load(products, gradient.unsqueeze(2));
    const Tensor by_weight =
        products.reduce(ir::Reduce::Kind::sum, product.value, 1, false, float32);
    std::vector<Tensor> slopes;
    for (int coordinate = 0; coordinate < image_.size(); ++coordinate) {
      ops::MapBuilder map("grid_sample gradient");
      const Term given = load(map, by_weight);
      const Term slope = tap_of(map, coordinate).weight;
      const Term term = except_where(equal(slope, 0), given * slope);
      slopes.push_back(map.reduce(ir::Reduce::Kind::sum, term.value, 1, false, float32));
    }
    return stack(slopes, -1);
  }

 private:
  /// [batch, channels, count], in x's dtype and order.
  Tensor empty_like_pixels(std::int64_t count) const {
    return ops::empty_in_order({pixels_.size(0), pixels_.size(1), count},
                               is_channels_last_ ? Dims{0, 2, 1} : Dims{0, 1, 2}, pixels_.dtype(),
                               pixels_.device());
  }

  int taps_along() const {
    if (options_.mode == GridSampleMode::nearest) return 1;
    return options_.mode == GridSampleMode::bilinear ? 2 : 4;
  }

  /// Both its parts are zero outside x. With `slope_by`, the weight is instead its derivative by
  /// that coordinate.
  Tap tap_of(ops::MapBuilder& map, std::optional<int> slope_by) const {
    Term number = load(map, taps_);
    Term is_inside = number.constant(1);
    Tap tap{number.constant(0), number.to(Type::f32).constant(1)};
    // The first coordinate runs along the last axis.
    for (int coordinate = image_.size() - 1; coordinate >= 0; --coordinate) {
      const Term size = number.scalar(image_[-1 - coordinate]);
      const auto [pixel, weight] =
          axis_tap(load(map, points_.select(-1, coordinate)), size.to(Type::f32),
                   (number % taps_along()).to(Type::f32), options_);
      const Term index = pixel.to(Type::i32);
      // The float is what shows a NaN.
      is_inside = both(is_inside, both(at_most(0, pixel), less(index, size)));
      tap = {tap.index * size + index,
             tap.weight * (slope_by == coordinate ? weight.slope : weight.value)};
      number = number / taps_along();
    }
    return {only_where(is_inside, tap.index), only_where(is_inside, tap.weight)};
  }

  /// [batch, channels, taps, points], with the channels innermost in memory if they are in x.
  Tensor gathered() const {
    const Tensor indices = indices_.unsqueeze(1).expand({-1, pixels_.size(1), -1});
    const Tensor values =
        is_channels_last_
            ? gather(pixels_.transpose(1, 2), 1, indices.transpose(1, 2)).transpose(1, 2)
            : gather(pixels_, 2, indices);
    return unflatten(values, 2, {taps_.size(0), points_.size(2)});
  }

  GridSampleOptions options_;
  Shape image_;
  bool is_channels_last_;
  /// [batch, channels, pixels].
  Tensor pixels_;
  /// [batch, 1, points, coordinates].
  Tensor points_;
  /// The taps' numbers, [taps, 1].
  Tensor taps_;
  /// [batch, taps * points].
  Tensor indices_;
  /// [batch, 1, taps, points].
  Tensor weights_;
};

/// For inputs (x, grid), which are saved.
void grid_sample_gradient(autograd::Backward& backward, const GridSampleOptions& options) {
  if (backward.gradient().numel() == 0) return;
  const Tensor& x = backward.saved(0);
  const Tensor& grid = backward.saved(1);
  const Sampling sampling(x, grid, options);
  const Tensor gradient = flatten(backward.gradient(), 2);
  if (backward.needs(0)) backward.add(0, sampling.x_gradient(gradient).reshape(x.shape()));
  if (backward.needs(1) && options.mode != GridSampleMode::nearest) {
    backward.add(1, sampling.grid_gradient(gradient).reshape(grid.shape()));
  }
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  ops::require_float(name, "x", x.dtype());
  ops::require_float(name, "grid", grid.dtype());
  ops::require_same_device(name, x, grid);
  const int axes = x.rank() - 2;
  require((axes == 2 || axes == 3) && grid.rank() == x.rank() && grid.size(0) == x.size(0) &&
              grid.size(-1) == axes,
          "grid_sample: expected x [batch, channels, height, width] and a grid [batch, rows, "
          "columns, 2], or the same for volumes, but got {} and {}",
          x.shape(), grid.shape());
  require(axes == 2 || options.mode != GridSampleMode::bicubic,
          "grid_sample: bicubic is for images, but x is {}", x.shape());
  ops::require_pixels(name, x, axes);
  require<UnsupportedError>(
      element_count(ops::spatial_shape(x, axes)) <= std::numeric_limits<std::int32_t>::max(),
      "grid_sample: int32 cannot count the pixels of x {}", x.shape());

  const Tensor samples = Sampling(x.detach(), grid.detach(), options).result();
  Tensor result = unflatten(samples, 2, grid.shape().slice(1, -1)).detach();
  if (autograd::needs(x) || autograd::needs(grid)) {
    autograd::record(name, result, {x, grid}, {x, grid}, [options](autograd::Backward& backward) {
      grid_sample_gradient(backward, options);
    });
  }
  return result;
}

Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners) {
  ops::require_float("affine_grid", "theta", theta.dtype());
  const int axes = size.size() - 2;
  require((axes == 2 || axes == 3) && std::ranges::min(size) > 0,
          "affine_grid: size must be the positive shape of images or of volumes, but is {}", size);
  const Shape expected{size[0], axes, axes + 1};
  require(theta.shape() == expected, "affine_grid: size {} needs theta {}, but got {}", size,
          expected, theta.shape());

  Tensor maps = theta.to(float32);
  for (int axis = 0; axis < axes; ++axis) maps = maps.unsqueeze(1);
  Tensor grid = maps.select(-1, axes);
  // The outer axes come first, so that only the last sum has the grid's size.
  for (int coordinate = axes - 1; coordinate >= 0; --coordinate) {
    const std::int64_t count = size[-1 - coordinate];
    const double end = align_corners && count > 1 ? 1 : 1 - 1 / static_cast<double>(count);
    const Tensor steps = linspace(-end, end, count, float32, theta.device());
    grid = grid + maps.select(-1, coordinate) * ops::aligned_to(steps, 0, coordinate + 2);
  }
  return grid.to(theta.dtype());
}

}  // namespace tenslet
