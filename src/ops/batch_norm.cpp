// Batch norm, from Reduce and Map. Whatever is kept for each channel is float32.
//
// Sums over the same input stand side by side, and a compiled function takes them in one pass.
#include "ops/batch_norm.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <tuple>
#include <vector>

#include "autograd/record.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/mean.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ops::Term;

constexpr std::string_view name = "batch_norm";

/// Training normalises x times this, which gives the same result. No two of those elements are too
/// far apart to subtract, and one over their deviation is not subnormal, which a GPU may flush.
/// Every centre, offset and deviation in training is of them.
constexpr float fraction = 0.125F;

/// Offsets times this have squares that any number of can be summed. It is for channels whose plain
/// sum of squares overflows, and there the largest terms stay far from underflowing.
constexpr float shrink = 0x1p-90F;

/// A vector [channels], as [channels, 1, ...], which broadcasts to x.
Tensor spread(Tensor vector, const Tensor& x) {
  while (vector.rank() < x.rank() - 1) vector = vector.unsqueeze(-1);
  return vector;
}

std::int64_t values_per_channel(const Tensor& x) { return x.numel() / x.size(1); }

/// Reduces each channel of `prologue` on `inputs`, which broadcast to the first of them. Its
/// scalar, if it has one, is the gain of a mean over a channel.
Tensor reduce_channels(ir::Reduce::Kind kind, ir::Expr prologue, std::vector<Tensor> inputs) {
  const Shape shape = inputs.front().shape();
  const std::vector<ir::Word> scalars(static_cast<std::size_t>(prologue.scalar_count()),
                                      ir::word(ir::mean_gain(values_per_channel(inputs.front()))));
  for (Tensor& input : inputs) input = input.expand(shape).transpose(0, 1);
  Tensor result = empty({shape[1]}, float32, inputs.front().device());
  dispatch(name, ir::Reduce{kind, shape.size() - 1, std::move(prologue)}, inputs, {&result, 1},
           scalars);
  return result;
}

/// Each channel's sum of `term`, which makes a value from one of each input.
template <class MakeTerm, class... Inputs>
Tensor channel_sum(const MakeTerm& term, const Inputs&... inputs) {
  ir::Expr expr;
  std::array<ir::Value, sizeof...(inputs)> values{};
  for (int at = 0; at < std::ssize(values); ++at) values[at] = expr.input(at, ir::Type::f32);
  expr.results = {std::apply([&](auto... each) { return term(expr, each...); }, values)};
  return reduce_channels(ir::Reduce::Kind::sum, std::move(expr), {inputs...});
}

ir::Value itself(ir::Expr& /*expr*/, ir::Value x) { return x; }

ir::Value product(ir::Expr& expr, ir::Value x, ir::Value factor) {
  return expr.apply(Op::multiply, x, factor);
}

ir::Value offset(ir::Expr& expr, ir::Value x, ir::Value centre) {
  return expr.apply(Op::subtract, product(expr, x, expr.constant(fraction)), centre);
}

Term offset(Term x, Term centre) { return {x.map, offset(x.map->body(), x.value, centre.value)}; }

// The centre comes off before a product, so that a large mean cancels nothing.

ir::Value offset_with_gain(ir::Expr& expr, ir::Value x, ir::Value centre) {
  return product(expr, offset(expr, x, centre), expr.scalar(0, ir::Type::f32));
}

ir::Value offset_squared(ir::Expr& expr, ir::Value x, ir::Value centre) {
  const ir::Value plain = offset(expr, x, centre);
  return product(expr, plain, plain);
}

ir::Value shrunk_offset_squared(ir::Expr& expr, ir::Value x, ir::Value centre) {
  const ir::Value shrunk = product(expr, offset(expr, x, centre), expr.constant(shrink));
  return product(expr, shrunk, shrunk);
}

ir::Value normalised_times(ir::Expr& expr, ir::Value x, ir::Value centre, ir::Value inverse,
                           ir::Value factor) {
  return product(expr, product(expr, offset(expr, x, centre), inverse), factor);
}

/// For inputs (x, scale, shift), of which the first two are saved.
void affine_gradient(autograd::Backward& backward) {
  const Tensor& gradient = backward.gradient();
  if (gradient.numel() == 0) return;
  if (backward.needs(2)) backward.add(2, channel_sum(itself, gradient));
  if (backward.needs(1)) backward.add(1, channel_sum(product, gradient, backward.saved(0)));
  if (!backward.needs(0)) return;
  ops::MapBuilder map("batch_norm gradient");
  const Term term = load(map, gradient);
  map.store((term * load(map, spread(backward.saved(1), gradient))).value, backward.destination(0));
}

/// x * scale + shift, as one Map with few operands, which suits a convolution's epilogue.
Tensor affine(const Tensor& x, const Tensor& scale, const Tensor& shift) {
  ops::MapBuilder map(name);
  const Term value = load(map, x);
  const Term scaled = value * load(map, spread(scale, x));
  Tensor result = map.evaluate((scaled + load(map, spread(shift, x))).value, x.dtype());
  using autograd::needs;
  if (needs(x) || needs(scale) || needs(shift)) {
    autograd::record(name, result, {x, scale, shift}, {autograd::only_if(needs(scale), x), scale},
                     affine_gradient);
  }
  return result;
}

Tensor frozen(const Tensor& x, const Tensor& centre, const Tensor& variance,
              const std::optional<Tensor>& weight, const std::optional<Tensor>& bias, float eps) {
  Tensor scale = rsqrt(variance.to(float32) + eps);
  if (weight) scale = scale * *weight;
  return affine(x, scale, bias ? *bias - centre * scale : -(centre * scale));
}

/// For inputs (x, weight, bias). Saved are x, the centre, one over the deviation, and that times
/// the weight.
void training_gradient(autograd::Backward& backward) {
  const Tensor& gradient = backward.gradient();
  const Tensor& x = backward.saved(0);
  const Tensor& centre = backward.saved(1);
  const Tensor& inverse = backward.saved(2);
  const Tensor total = channel_sum(itself, gradient);
  const Tensor slope =
      channel_sum(normalised_times, x, spread(centre, x), spread(inverse, x), gradient);
  if (backward.needs(1)) backward.add(1, slope);
  if (backward.needs(2)) backward.add(2, total);
  if (!backward.needs(0)) return;

  ops::MapBuilder map("batch_norm gradient");
  const auto channel = [&](const Tensor& vector) { return load(map, spread(vector, x)); };
  const Term value = load(map, x);
  const Term centred = offset(value, channel(centre));
  const Term along = centred * channel(slope * inverse);
  const Term shared = channel(total) + along;
  const Term share{&map, map.scalar(1 / static_cast<float>(values_per_channel(x)))};
  const Term given = load(map, gradient);
  const Term rest = fraction * (given - shared * share);
  map.store((rest * channel(backward.saved(3))).value, backward.destination(0));
}

struct Moments {
  Tensor centre;
  /// One, or `shrink` where the variance might not fit float32.
  Tensor unit;
  /// Of the offsets times `unit`.
  Tensor variance;
};

Moments moments_of(const Tensor& x) {
  const Tensor part = x.slice(0, 0, ceil_div(x.size(0), ops::pivot_parts));
  ir::Expr scaled;
  scaled.results = {product(scaled, scaled.input(0, ir::Type::f32), scaled.constant(fraction))};
  const Tensor pivot = reduce_channels(ir::Reduce::Kind::mean, std::move(scaled), {part});
  const Tensor offsets = channel_sum(offset_with_gain, x, spread(pivot, x));
  const Tensor squares = channel_sum(offset_squared, x, spread(pivot, x));
  const Tensor shrunk_squares = channel_sum(shrunk_offset_squared, x, spread(pivot, x));

  const auto count = static_cast<double>(values_per_channel(x));
  const Tensor shift = offsets / (count * ir::mean_gain(values_per_channel(x)));
  const Tensor is_plain = squares <= std::numeric_limits<float>::max();
  const Tensor unit = where(is_plain, 1.0F, shrink);
  const Tensor unit_shift = shift * unit;
  const Tensor variance =
      relu(where(is_plain, squares, shrunk_squares) / count - unit_shift * unit_shift);
  return {pivot + shift, unit, variance};
}

/// Whether every element of two vectors [channels] is finite, as a bool [].
Tensor are_finite(const Tensor& a, const Tensor& b) {
  constexpr float largest = std::numeric_limits<float>::max();
  // A comparison with NaN is false.
  return min(where(abs(a) <= largest, where(abs(b) <= largest, 1.0F, 0.0F), 0.0F)) > 0;
}

Tensor training(const Tensor& x, const std::optional<Tensor>& running_mean,
                const std::optional<Tensor>& running_var, const std::optional<Tensor>& weight,
                const std::optional<Tensor>& bias, const BatchNormOptions& options,
                const std::optional<ops::BatchCount>& counter) {
  const auto count = static_cast<double>(values_per_channel(x));
  require(count > 1, "batch_norm: training needs more than one value in each channel, but x is {}",
          x.shape());
  Tensor result;
  std::vector<Tensor> saved;
  {
    const NoGradScope no_grad;
    const auto [centre, unit, variance] = moments_of(x);
    const Tensor inverse =
        rsqrt(variance + unit * unit * (options.eps * fraction * fraction)) * unit;
    const Tensor scale = weight ? inverse * *weight : inverse;
    saved = {x, centre, inverse, scale};

    ops::MapBuilder map(name);
    Term value = load(map, x);
    value = offset(value, load(map, spread(centre, x)));
    value = value * load(map, spread(scale, x));
    if (bias) value = value + load(map, spread(*bias, x));
    result = map.evaluate(value.value, x.dtype());

    if (running_mean && running_var) {
      const double gain = options.momentum / fraction;
      const double unbiased_gain = gain / fraction * count / (count - 1);
      // A share may be finite where the statistic is not.
      Tensor mean_share = centre * gain;
      Tensor variance_share = variance * unbiased_gain / unit / unit;
      TensorOrNumber kept = 1 - options.momentum;
      if (counter && counter->is_cumulative) {
        const Tensor part = 1 / (counter->batches + 1);
        mean_share = mean_share * part;
        variance_share = variance_share * part;
        kept = 1 - part * options.momentum;
      }
      const Tensor is_taken =
          ops::update_running(*running_mean, *running_var, mean_share, variance_share, kept);
      if (counter) counter->batches += is_taken.to(int32);
    }
  }
  if (autograd::needs(x) || autograd::needs(weight) || autograd::needs(bias)) {
    autograd::record(name, result, {x, weight.value_or(Tensor()), bias.value_or(Tensor())}, saved,
                     training_gradient);
  }
  return result;
}

}  // namespace

void ops::require_channel_norm(std::string_view operation, const Tensor& x,
                               const std::optional<Tensor>& running_mean,
                               const std::optional<Tensor>& running_var,
                               const std::optional<Tensor>& weight,
                               const std::optional<Tensor>& bias, const BatchNormOptions& options) {
  require_float(operation, "x", x.dtype());
  require(x.rank() >= 2, "{}: expected x [batch, channels, ...], but got {}", operation, x.shape());
  require(std::isfinite(options.eps) && options.eps >= 0,
          "{}: eps must be finite and not negative, but is {}", operation, options.eps);
  require(options.momentum >= 0 && options.momentum <= 1,
          "{}: momentum must be in [0, 1], but is {}", operation, options.momentum);
  const auto require_vector = [&](std::string_view argument, const std::optional<Tensor>& vector) {
    if (!vector) return;
    require_float(operation, argument, vector->dtype());
    require_same_device(operation, x, *vector);
    require(vector->shape() == Shape{x.size(1)}, "{}: x {} needs a {} [{}], but got {}", operation,
            x.shape(), argument, x.size(1), vector->shape());
  };
  require_vector("running_mean", running_mean);
  require_vector("running_var", running_var);
  require_vector("weight", weight);
  require_vector("bias", bias);
  require(running_mean.has_value() == running_var.has_value() && (running_mean || options.training),
          "{}: needs both running_mean and running_var or, in training, neither", operation);
  if (!options.training || x.numel() == 0) return;
  // Checked before either is updated, so that a bad call changes neither.
  for (const std::optional<Tensor>& running : {running_mean, running_var}) {
    require(!running || running->size(0) == 1 || running->strides()[0] != 0,
            "{}: training updates the running statistics, so their elements must not share an "
            "address",
            operation);
  }
}

Tensor ops::update_running(const Tensor& running_mean, const Tensor& running_var,
                           const Tensor& mean_share, const Tensor& variance_share,
                           const TensorOrNumber& kept) {
  Tensor is_taken = are_finite(mean_share, variance_share);
  const auto blend = [&](const Tensor& running, const Tensor& share) {
    const Tensor before = running.to(float32);
    running.copy_(where(is_taken, before * kept + share, before));
  };
  blend(running_mean, mean_share);
  blend(running_var, variance_share);
  return is_taken;
}

Tensor ops::counted_batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                               const std::optional<Tensor>& running_var,
                               const std::optional<Tensor>& weight,
                               const std::optional<Tensor>& bias, const BatchNormOptions& options,
                               const std::optional<BatchCount>& count) {
  require_channel_norm(name, x, running_mean, running_var, weight, bias, options);
  if (!options.training && running_mean && running_var) {
    return frozen(x, *running_mean, *running_var, weight, bias, options.eps);
  }
  if (x.numel() > 0) return training(x, running_mean, running_var, weight, bias, options, count);
  if (count) count->batches += 1;
  // An empty batch has no statistics, and any will do.
  const Tensor any = ones({x.size(1)}, float32, x.device());
  return frozen(x, any, any, weight, bias, options.eps);
}

Tensor batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                  const std::optional<Tensor>& running_var, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, const BatchNormOptions& options) {
  return ops::counted_batch_norm(x, running_mean, running_var, weight, bias, options, {});
}

}  // namespace tenslet
