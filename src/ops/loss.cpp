// Losses of one element at a time. Each records the gradient of its terms, and leaves the rest to
// `sum` and `mean`.
#include "ops/loss.hpp"

#include <array>
#include <cmath>

#include <tenslet/losses.hpp>

#include "base/check.hpp"
#include "ir/mean.hpp"
#include "ops/checks.hpp"
#include "ops/elementary.hpp"

namespace tenslet {

void ops::require_plain_reduction(std::string_view operation, Reduction reduction) {
  require(reduction != Reduction::batchmean,
          "{}: the reduction must be mean, sum or none, but is batchmean", operation);
}

Tensor ops::reduce_losses(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

namespace {

using namespace ops::elementary;
using ir::Op;
using ops::MapBuilder;
using ops::Point;
using ops::Term;

void require_pair(std::string_view name, const Tensor& x, const Tensor& target,
                  Reduction reduction) {
  ops::require_plain_reduction(name, reduction);
  ops::require_float(name, "x", x.dtype());
  ops::require_float(name, "target", target.dtype());
  require(x.shape() == target.shape(), "{}: x {} and target {} must have one shape", name,
          x.shape(), target.shape());
}

/// A weight that broadcasts to x, or else one.
TensorOrNumber weight_for(std::string_view name, std::string_view argument, const Tensor& x,
                          const std::optional<Tensor>& weight) {
  if (!weight) return 1.0;
  require(ops::broadcast_shape(x.shape(), weight->shape()) == x.shape(),
          "{}: {} {} does not broadcast to x {}", name, argument, weight->shape(), x.shape());
  return *weight;
}

// In each formula, the first two operands are x and the target.

Term error_of(Point& at) {
  const Term x = at.operand(0);
  return x - at.operand(1);
}

/// The third operand is the gain.
Term twice_the_error(Point& at) {
  const Term error = error_of(at);
  return 2 * (error * at.operand(2)) * at.gradient();
}

/// The next two are where the parabola ends, and the slope from there on.
Term huber_gradient(Point& at) {
  const Term error = error_of(at);
  const Term slope = select(less(abs(error), at.operand(2)), error / at.operand(2), sign(error));
  return slope * at.operand(3) * at.gradient();
}

Tensor huber(std::string_view name, const Tensor& x, const Tensor& target, Reduction reduction,
             double knee, double slope) {
  require_pair(name, x, target, reduction);
  const auto forward = [](Point& at) {
    const Term size = abs(error_of(at));
    const Term end = at.operand(2);
    return select(less(size, end), 0.5F * size * (size / end), size - 0.5F * end) * at.operand(3);
  };
  const Tensor losses =
      ops::pointwise(name, float32, {x, target, knee, slope}, forward,
                     {huber_gradient, [](Point& at) { return -huber_gradient(at); }});
  return ops::reduce_losses(losses, reduction);
}

// PyTorch's bounds, which keep the loss of a certain mistake finite, and its gradient too.
constexpr float least_logarithm = -100;
constexpr float least_variance = 1e-12F;

Term log_of_yes(Point& at) { return log(at.operand(0))(Op::maximum, least_logarithm); }
Term log_of_no(Point& at) { return log1p(-at.operand(0))(Op::maximum, least_logarithm); }

Term unweighted_entropy(Point& at) {
  const Term target = at.operand(1);
  return (target - 1) * log_of_no(at) - target * log_of_yes(at);
}

/// The fourth operand is the weight of the positive class.
Term unweighted_logit_entropy(Point& at) {
  const Term logit = at.operand(0);
  const Term target = at.operand(1);
  return (1 - target) * softplus(logit) - at.operand(3) * target * logsigmoid(logit);
}

/// The third operand is the weight.
Term weighted_gradient(Point& at) {
  const Term gradient = at.gradient();
  return gradient * at.operand(2);
}

/// What kl_div needs of its target, in whichever form that is given.
template <bool is_log>
struct Divergence {
  static Term probability(Point& at) { return is_log ? exp(at.operand(1)) : at.operand(1); }
  static Term log_ratio(Point& at) {
    const Term logarithm = is_log ? at.operand(1) : log(at.operand(1));
    return logarithm - at.operand(0);
  }

  static Term forward(Point& at) {
    return except_where(equal(probability(at), 0), probability(at) * log_ratio(at));
  }
  static Term of_x(Point& at) {
    const Term weight = probability(at);
    return -weight * at.gradient();
  }
  static Term of_target(Point& at) {
    const Term by_probability = log_ratio(at) + 1;
    const Term slope = is_log ? by_probability * probability(at) : by_probability;
    return except_where(equal(probability(at), 0), slope * at.gradient());
  }

  static Tensor losses(const Tensor& x, const Tensor& target) {
    return ops::pointwise("kl_div", float32, {x, target}, forward, {of_x, of_target});
  }
};

}  // namespace

Tensor mse_loss(const Tensor& x, const Tensor& target, Reduction reduction) {
  require_pair("mse_loss", x, target, reduction);
  MapBuilder map("mse_loss");
  const Term value = load(map, x);
  const Term error = value - load(map, target);
  // Even one square may overflow where the mean does not, so the error is scaled first. Scaling
  // only one factor would not do: shader compilers move it outside the square.
  const auto side = static_cast<std::int64_t>(std::ceil(std::sqrt(static_cast<double>(x.numel()))));
  const float root_gain = reduction == Reduction::mean ? ir::mean_gain(side) : 1;
  const float gain = root_gain * root_gain;
  const Term scaled = error * Term{&map, map.scalar(root_gain)};
  const Term square = scaled * scaled;
  const std::array<TensorOrNumber, 3> operands{x, target, gain};
  Tensor squares = ops::with_gradient(
      "mse_loss", map.evaluate(square.value, float32), {&operands[0], &operands[1], &operands[2]},
      {twice_the_error, [](Point& at) { return -twice_the_error(at); }, nullptr});
  if (reduction != Reduction::mean) return ops::reduce_losses(squares, reduction);
  return sum(squares) / (static_cast<double>(x.numel()) * gain);
}

Tensor l1_loss(const Tensor& x, const Tensor& target, Reduction reduction) {
  return huber("l1_loss", x, target, reduction, 0, 1);
}

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, Reduction reduction, double beta) {
  require(beta >= 0, "smooth_l1_loss: beta must not be negative, but is {}", beta);
  return huber("smooth_l1_loss", x, target, reduction, beta, 1);
}

Tensor huber_loss(const Tensor& x, const Tensor& target, Reduction reduction, double delta) {
  require(delta > 0, "huber_loss: delta must be positive, but is {}", delta);
  return huber("huber_loss", x, target, reduction, delta, delta);
}

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target,
                            const BinaryCrossEntropyOptions& options) {
  constexpr std::string_view name = "binary_cross_entropy";
  require_pair(name, x, target, options.reduction);
  const auto forward = [](Point& at) { return unweighted_entropy(at) * at.operand(2); };
  const auto of_x = [](Point& at) {
    const Term error = error_of(at);
    const Term variance = at.operand(0) * (1 - at.operand(0));
    return weighted_gradient(at) * error / variance(Op::maximum, least_variance);
  };
  const auto of_target = [](Point& at) {
    return weighted_gradient(at) * (log_of_no(at) - log_of_yes(at));
  };
  const auto of_weight = [](Point& at) { return at.gradient() * unweighted_entropy(at); };
  const Tensor losses =
      ops::pointwise(name, float32, {x, target, weight_for(name, "weight", x, options.weight)},
                     forward, {of_x, of_target, of_weight});
  return ops::reduce_losses(losses, options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options) {
  constexpr std::string_view name = "binary_cross_entropy_with_logits";
  require_pair(name, logits, target, options.reduction);
  const auto forward = [](Point& at) { return unweighted_logit_entropy(at) * at.operand(2); };
  const auto of_logit = [](Point& at) {
    const Term logit = at.operand(0);
    const Term yes = at.operand(1);
    const Term slope = (1 - yes) * sigmoid(logit) - at.operand(3) * yes * sigmoid(-logit);
    return weighted_gradient(at) * slope;
  };
  const auto of_target = [](Point& at) {
    const Term logit = at.operand(0);
    return -weighted_gradient(at) * (softplus(logit) + at.operand(3) * logsigmoid(logit));
  };
  const auto of_weight = [](Point& at) { return at.gradient() * unweighted_logit_entropy(at); };
  const auto of_pos_weight = [](Point& at) {
    return -weighted_gradient(at) * at.operand(1) * logsigmoid(at.operand(0));
  };
  const Tensor losses =
      ops::pointwise(name, float32,
                     {logits, target, weight_for(name, "weight", logits, options.weight),
                      weight_for(name, "pos_weight", logits, options.pos_weight)},
                     forward, {of_logit, of_target, of_weight, of_pos_weight});
  return ops::reduce_losses(losses, options.reduction);
}

Tensor kl_div(const Tensor& x, const Tensor& target, const KlDivOptions& options) {
  ops::require_float("kl_div", "x", x.dtype());
  ops::require_float("kl_div", "target", target.dtype());
  const Tensor losses = options.log_target ? Divergence<true>::losses(x, target)
                                           : Divergence<false>::losses(x, target);
  const Tensor result = ops::reduce_losses(losses, options.reduction);
  return options.reduction == Reduction::batchmean && x.rank() > 0 ? result / x.size(0) : result;
}

}  // namespace tenslet
