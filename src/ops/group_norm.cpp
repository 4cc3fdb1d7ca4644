// Group norm and instance norm, from Reduce and Map, on x as the view [batch, groups, channels of a
// group, spatial axes...]. Statistics are float32, and keep the axes that they are taken over.
//
// No variance is a difference of raw moments, so a large mean cancels nothing.
#include <utility>
#include <vector>

#include <tenslet/normalization.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/batch_norm.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/layout.hpp"

namespace tenslet {
namespace {

using Kind = ir::Reduce::Kind;
using ops::MapBuilder;
using ops::Term;

constexpr int channel_axis = 2;

/// Up to this many elements x stays in a cache, and launches cost more than passes over it do.
constexpr std::int64_t small_size = std::int64_t{1} << 20;

Dims axes_from(int first, const Tensor& x) {
  Dims axes;
  for (int axis = first; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

Tensor grouped(const Tensor& x, std::int64_t groups) {
  return unflatten(x.rank() == 2 ? x.unsqueeze(2) : x, 1, {groups, x.size(1) / groups});
}

/// [batch, groups, channels of a group, 1...].
Shape channel_shape(const Tensor& x) {
  Shape shape = x.shape();
  std::fill(shape.begin() + channel_axis + 1, shape.end(), 1);
  return shape;
}

/// A vector [channels], as it broadcasts to x.
Tensor spread(const Tensor& vector, const Tensor& x) {
  return vector.reshape(channel_shape(x).slice(1, x.rank()));
}

/// One over the number of values in a channel of an item.
Term pixel_share(MapBuilder& map, const Tensor& x) {
  const std::int64_t pixels = element_count(x.shape().slice(channel_axis + 1, x.rank()));
  return {&map, map.scalar(1 / static_cast<float>(pixels))};
}

Tensor channel_sum(Term term, const Tensor& x) {
  return term.map->reduce(Kind::sum, term.value, axes_from(channel_axis + 1, x), true, float32);
}

Tensor group_mean(Term term, const Tensor& x) {
  return term.map->reduce(Kind::mean, term.value, axes_from(channel_axis, x), true, float32);
}

Term difference(MapBuilder& map, const Tensor& a, const Tensor& b) {
  const Term first = load(map, a);
  return first - load(map, b);
}

/// Of each group.
struct Moments {
  Tensor mean;
  Tensor variance;
};

Moments moments_in_two_passes(std::string_view name, const Tensor& x) {
  MapBuilder first(name);
  const Tensor mean = group_mean(load(first, x), x);
  MapBuilder second(name);
  const Term offset = difference(second, x, mean);
  return {mean, group_mean(offset * offset, x)};
}

/// Sums each channel on its own, which walks memory in order in either layout, and then combines
/// the channels as Chan et al. do. A compiled function takes both sums in one pass.
Moments moments_by_channel(std::string_view name, const Tensor& x) {
  const int rows = channel_axis + 1;
  MapBuilder part(name);
  const Term sample = load(part, x.slice(rows, 0, ceil_div(x.size(rows), ops::pivot_parts)));
  const Tensor pivot = part.reduce(Kind::mean, sample.value, axes_from(rows, x), true, float32);
  MapBuilder first(name);
  const Tensor offsets = channel_sum(difference(first, x, pivot), x);
  MapBuilder second(name);
  const Term offset = difference(second, x, pivot);
  const Tensor squares = channel_sum(offset * offset, x);

  MapBuilder means(name);
  const Term start = load(means, pivot);
  const Tensor mean = group_mean(start + load(means, offsets) * pixel_share(means, x), x);
  MapBuilder map(name);
  const Term share = pixel_share(map, x);
  const Term shift = load(map, offsets) * share;
  const Term within = (load(map, squares) * share - shift * shift)(ir::Op::maximum, 0);
  const Term between = difference(map, pivot, mean) + shift;
  return {mean, group_mean(within + between * between, x)};
}

Term inverse_deviation(MapBuilder& map, const Tensor& variance, float eps) {
  const Term value = load(map, variance);
  return (value + value.scalar(eps))(ir::Op::rsqrt);
}

/// `weight` is undefined if there is none.
Term times_weight(Term term, const Tensor& weight, const Tensor& x) {
  return weight.defined() ? term * load(*term.map, spread(weight, x)) : term;
}

/// What takes a channel to its normalised and weighted values: (x - centre) * scale.
struct Coefficients {
  Tensor centre;
  Tensor scale;
};

/// With a value for each channel, a packet of channels-last x can span groups.
Coefficients coefficients_of(std::string_view name, const Tensor& x, const Moments& moments,
                             const Tensor& weight, float eps) {
  MapBuilder map(name);
  const Term centre = load(map, moments.mean.expand(channel_shape(x)));
  const Term scale = times_weight(inverse_deviation(map, moments.variance, eps), weight, x);
  const std::vector<Tensor> both = map.evaluate({{centre.value, float32}, {scale.value, float32}});
  return {both[0], both[1]};
}

/// For inputs (x, weight, bias). Saved are the first two, and the moments.
void group_norm_gradient(autograd::Backward& backward, std::int64_t groups, float eps) {
  constexpr std::string_view name = "group_norm gradient";
  const Tensor x = grouped(backward.saved(0), groups);
  const Tensor gradient = grouped(backward.gradient(), groups);
  const Tensor& weight = backward.saved(1);
  const Moments moments{backward.saved(2), backward.saved(3)};
  const auto [centre, inverse] = coefficients_of(name, x, moments, {}, eps);

  MapBuilder first(name);
  const Tensor totals = channel_sum(load(first, gradient), x);
  MapBuilder second(name);
  const Term given = load(second, gradient);
  const Term offset = difference(second, x, centre);
  const Tensor slopes = channel_sum(given * offset * load(second, inverse), x);
  if (backward.needs(1)) backward.add(1, flatten(slopes, 1));
  if (backward.needs(2)) backward.add(2, flatten(totals, 1));
  if (!backward.needs(0)) return;

  // Each is the same for all the channels of a group, and is taken once for each of them.
  const auto shared = [&](const Tensor& sums) {
    MapBuilder map(name);
    const Term weighted = times_weight(load(map, sums), weight, x);
    return group_mean(weighted * pixel_share(map, x), x);
  };
  MapBuilder each(name);
  const Term unit = load(each, inverse);
  const Term scale = times_weight(unit, weight, x);
  const Term shift = unit * load(each, shared(totals));
  const Term tilt = unit * unit * load(each, shared(slopes));
  const std::vector<Tensor> factors =
      each.evaluate({{scale.value, float32}, {shift.value, float32}, {tilt.value, float32}});

  MapBuilder map(name);
  Term value = load(map, gradient);
  value = value * load(map, factors[0]);
  value = value - load(map, factors[1]);
  const Term centred = difference(map, x, centre);
  value = value - centred * load(map, factors[2]);
  map.store(value.value, grouped(backward.destination(0), groups));
}

struct Normalised {
  Tensor result;
  Moments moments;
};

/// x is not empty.
Normalised normalise(std::string_view name, const Tensor& input, std::int64_t groups,
                     const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                     float eps) {
  const Tensor x = grouped(input.detach(), groups);
  const Tensor gain = weight.value_or(Tensor());
  const bool is_small = x.numel() <= small_size;
  const Moments moments = is_small ? moments_in_two_passes(name, x) : moments_by_channel(name, x);

  MapBuilder map(name);
  Term value{};
  if (is_small) {
    value = difference(map, x, moments.mean);
    value = value * times_weight(inverse_deviation(map, moments.variance, eps), gain, x);
  } else {
    const auto [centre, scale] = coefficients_of(name, x, moments, gain, eps);
    value = difference(map, x, centre);
    value = value * load(map, scale);
  }
  if (bias) value = value + load(map, spread(*bias, x));
  const Tensor result =
      ops::empty_in_order(input.shape(), ops::memory_order({&input, 1}), x.dtype(), x.device());
  map.store(value.value, grouped(result, groups));

  if (autograd::needs(input) || autograd::needs(weight) || autograd::needs(bias)) {
    autograd::record(name, result, {input, gain, bias.value_or(Tensor())},
                     {input, gain, moments.mean, moments.variance},
                     [groups, eps](autograd::Backward& backward) {
                       group_norm_gradient(backward, groups, eps);
                     });
  }
  return {result, moments};
}

}  // namespace

Tensor group_norm(const Tensor& x, std::int64_t groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, float eps) {
  constexpr std::string_view name = "group_norm";
  ops::require_channel_norm(name, x, {}, {}, weight, bias, {.training = true, .eps = eps});
  require(groups > 0 && x.size(1) % groups == 0,
          "group_norm: groups must divide the channels of x {}, but is {}", x.shape(), groups);
  if (x.numel() == 0) return batch_norm(x, {}, {}, weight, bias, {.training = true});
  return normalise(name, x, groups, weight, bias, eps).result;
}

Tensor instance_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                     const std::optional<Tensor>& running_var, const std::optional<Tensor>& weight,
                     const std::optional<Tensor>& bias, const InstanceNormOptions& options) {
  constexpr std::string_view name = "instance_norm";
  const BatchNormOptions as_batch{options.use_input_stats, options.momentum, options.eps};
  ops::require_channel_norm(name, x, running_mean, running_var, weight, bias, as_batch);
  if (!options.use_input_stats || x.numel() == 0) {
    return batch_norm(x, running_mean, running_var, weight, bias, as_batch);
  }
  const auto pixels = static_cast<double>(element_count(x.shape().slice(2, x.rank())));
  require(pixels > 1, "instance_norm: needs more than one value in each channel, but x is {}",
          x.shape());
  const auto [result, moments] = normalise(name, x, x.size(1), weight, bias, options.eps);
  if (running_mean && running_var) {
    const NoGradScope no_grad;
    const double momentum = options.momentum;
    ops::update_running(*running_mean, *running_var, mean(flatten(moments.mean, 1), 0) * momentum,
                        mean(flatten(moments.variance, 1), 0) * (momentum * pixels / (pixels - 1)),
                        1 - momentum);
  }
  return result;
}

}  // namespace tenslet
