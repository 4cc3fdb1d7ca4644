// Variances and logsumexp. Each pass is one Reduce of a formula, so nothing of x's size is stored.
#include "ops/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <tenslet/math.hpp>

#include "base/check.hpp"
#include "ir/mean.hpp"
#include "ops/checks.hpp"
#include "ops/elementary.hpp"
#include "ops/reduction.hpp"

namespace tenslet {

using namespace ops::elementary;
using Kind = ir::Reduce::Kind;

namespace ops {

Reducer::Reducer(std::string_view operation, const Axes& axes, const Shape& shape)
    : operation_(operation), axes_(reduced_axes(operation, axes, shape)) {
  for (const std::int64_t axis : axes_) count_ *= shape[static_cast<int>(axis)];
}

Tensor Reducer::reduce(Kind kind, Term term) const {
  return term.map->reduce(count_ > 0 ? kind : Kind::sum, term.value, axes_, true, float32);
}

Tensor Reducer::finish(Tensor result, bool keepdims) const {
  if (keepdims) return result;
  for (int at = axes_.size(); at-- > 0;) result = result.squeeze(static_cast<int>(axes_[at]));
  return result;
}

Term unit_for_powers(Term extreme) {
  return clamp(extreme, std::numeric_limits<float>::min(), 0x1p126F);
}

Term unit_for_squares(Term largest) {
  const Term is_moderate = both(less(0x1p-30F, largest), less(largest, 0x1p30F));
  return select(is_moderate, 1, unit_for_powers(largest));
}

void add_term(autograd::Backward& backward, std::size_t input, const Shape& input_shape,
              const Shape& whole, Term term) {
  if (input_shape == whole) return term.map->store(term.value, backward.destination(input));
  Dims repeated;
  for (int axis = -whole.size(); axis < 0; ++axis) {
    if (axis < -input_shape.size() || input_shape[axis] != whole[axis]) repeated.push_back(axis);
  }
  const Tensor total = term.map->reduce(Kind::sum, term.value, repeated, true, float32);
  backward.add(input, total.reshape(input_shape));
}

}  // namespace ops

namespace {

using ops::MapBuilder;
using ops::Reducer;
using ops::Term;

/// Deviations are taken of this much of each element, so that none overflows.
constexpr float fraction = 0.25F;

/// The elements' deviations from their mean, times `fraction`. They are measured from the first
/// element, and then from the mean of those offsets. That mean is as precise as the elements are
/// close together, where the mean of the elements would be no more precise than one of them.
struct Deviations {
  Tensor x;
  Tensor first;
  Tensor mean_offset{};

  Term offset(MapBuilder& map) const {
    const Term value = fraction * load(map, x);
    return value - fraction * load(map, first);
  }

  Term deviation(MapBuilder& map) const {
    const Term from_first = offset(map);
    return from_first - load(map, mean_offset);
  }
};

Deviations deviations_of(const Reducer& reducer, const Tensor& x) {
  Deviations deviations{.x = x.detach(), .first = x.detach()};
  for (const std::int64_t axis : reducer.axes()) {
    deviations.first = deviations.first.slice(static_cast<int>(axis), 0, 1);
  }
  MapBuilder map(reducer.operation());
  deviations.mean_offset = reducer.reduce(Kind::mean, deviations.offset(map));
  return deviations;
}

Deviations saved_deviations(const autograd::Backward& backward) {
  return {backward.saved(0), backward.saved(1), backward.saved(2)};
}

double degrees_of_freedom(const Reducer& reducer, const Tensor& x, const VarianceOptions& options) {
  ops::require_float(reducer.operation(), "x", x.dtype());
  require(std::isfinite(options.correction), "{}: correction must be finite, but is {}",
          reducer.operation(), options.correction);
  return std::max(static_cast<double>(reducer.count()) - options.correction, 0.0);
}

Tensor variance(std::string_view name, const Tensor& x, const Axes& axes,
                const VarianceOptions& options) {
  const Reducer reducer(name, axes, x.shape());
  const double freedom = degrees_of_freedom(reducer, x, options);
  const Deviations deviations = deviations_of(reducer, x);

  // With this power of two, the sum of the squares is no greater than the variance.
  const double gain =
      ir::mean_gain(static_cast<std::int64_t>(std::sqrt(std::min(freedom, 0x1p62))) + 1);
  MapBuilder squares(name);
  const Term deviation = deviations.deviation(squares);
  const Tensor total = reducer.sum(square(deviation * deviation.scalar(gain / fraction)));

  MapBuilder quotient(name);
  const Term sum = load(quotient, total);
  const Tensor result =
      quotient.evaluate((sum / sum.scalar(freedom * gain * gain)).value, x.dtype());
  if (autograd::needs(x)) {
    autograd::record(name, result, {x}, {x, deviations.first, deviations.mean_offset},
                     [freedom](autograd::Backward& backward) {
                       MapBuilder map("var gradient");
                       Term slope = saved_deviations(backward).deviation(map);
                       slope = slope * slope.scalar(2 / (fraction * freedom));
                       // PyTorch's infinite slopes are all positive.
                       if (freedom == 0) slope = abs(slope);
                       map.store((slope * load(map, backward.gradient())).value,
                                 backward.destination(0));
                     });
  }
  return reducer.finish(result, options.keepdims);
}

/// Saved after the deviations are their extent, and the sum of their scaled squares.
void standard_deviation_gradient(autograd::Backward& backward, double freedom) {
  MapBuilder map("std gradient");
  const Term deviation = saved_deviations(backward).deviation(map);
  const Term scaled = deviation / unit_for_squares(load(map, backward.saved(3)));
  const Term total = load(map, backward.saved(4));
  // Without a degree of freedom there is no slope.
  const double factor = freedom > 0 ? 1 / std::sqrt(freedom) : std::nan("");
  const Term slope = except_where(equal(total, 0), scaled * rsqrt(total)) * total.scalar(factor);
  map.store((slope * load(map, backward.gradient())).value, backward.destination(0));
}

/// It takes one more pass than the variance, which may be out of range where its root is not.
Tensor standard_deviation(std::string_view name, const Tensor& x, const Axes& axes,
                          const VarianceOptions& options) {
  const Reducer reducer(name, axes, x.shape());
  const double freedom = degrees_of_freedom(reducer, x, options);
  const Deviations deviations = deviations_of(reducer, x);

  MapBuilder offsets(name);
  const Tensor extent = reducer.reduce(Kind::max, abs(deviations.offset(offsets)));
  MapBuilder squares(name);
  const Term deviation = deviations.deviation(squares);
  const Tensor total = reducer.sum(square(deviation / unit_for_squares(load(squares, extent))));

  MapBuilder root(name);
  const Term sum = load(root, total);
  const Term scaled = sqrt(sum / sum.scalar(freedom * fraction * fraction));
  const Tensor result =
      root.evaluate((scaled * unit_for_squares(load(root, extent))).value, x.dtype());
  if (autograd::needs(x)) {
    autograd::record(name, result, {x},
                     {x, deviations.first, deviations.mean_offset, extent, total},
                     [freedom](autograd::Backward& backward) {
                       standard_deviation_gradient(backward, freedom);
                     });
  }
  return reducer.finish(result, options.keepdims);
}

/// What logsumexp takes off each element. An infinity would turn them into NaN.
Term shift_by(MapBuilder& map, const Tensor& largest) {
  const Term value = load(map, largest);
  return only_where(isfinite(value), value);
}

Term shifted_exp(MapBuilder& map, const Tensor& x, const Tensor& largest) {
  const Term value = load_real(map, x);
  return exp(value - shift_by(map, largest));
}

}  // namespace

Tensor var(const Tensor& x, const Axes& axis, const VarianceOptions& options) {
  return variance("var", x, axis, options);
}

Tensor stddev(const Tensor& x, const Axes& axis, const VarianceOptions& options) {
  return standard_deviation("std", x, axis, options);
}

VarMean var_mean(const Tensor& x, const Axes& axis, const VarianceOptions& options) {
  return {variance("var_mean", x, axis, options), mean(x, axis, options.keepdims)};
}

StdMean std_mean(const Tensor& x, const Axes& axis, const VarianceOptions& options) {
  return {standard_deviation("std_mean", x, axis, options), mean(x, axis, options.keepdims)};
}

Tensor logsumexp(const Tensor& x, const Axes& axis, bool keepdims) {
  constexpr std::string_view name = "logsumexp";
  const Reducer reducer(name, axis, x.shape());
  MapBuilder values(name);
  const Tensor largest = reducer.reduce(Kind::max, load_real(values, x));
  MapBuilder powers(name);
  const Tensor total = reducer.sum(shifted_exp(powers, x, largest));

  MapBuilder logarithm(name);
  const Term excess = log(load(logarithm, total));
  const Tensor result =
      logarithm.evaluate((excess + shift_by(logarithm, largest)).value, ops::as_float(x.dtype()));
  if (autograd::needs(x)) {
    // exp(x - result) would be no more precise than the result, which may be large or a half.
    autograd::record(name, result, {x}, {x, largest, total}, [](autograd::Backward& backward) {
      MapBuilder map("logsumexp gradient");
      const Term power = shifted_exp(map, backward.saved(0), backward.saved(1));
      const Term share = power / load(map, backward.saved(2));
      map.store((share * load(map, backward.gradient())).value, backward.destination(0));
    });
  }
  return reducer.finish(result, keepdims);
}

}  // namespace tenslet
