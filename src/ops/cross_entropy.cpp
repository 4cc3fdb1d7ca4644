// cross_entropy and nll_loss. The CrossEntropy primitive gives each row's plain loss and its
// softmax's statistics. Class weights and label smoothing are worked out from those.
#include <array>
#include <utility>
#include <vector>

#include <tenslet/losses.hpp>
#include <tenslet/math.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/elementary.hpp"
#include "ops/gather_scatter.hpp"
#include "ops/loss.hpp"
#include "runtime/context.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using namespace ops::elementary;
using ir::Type;
using ops::MapBuilder;
using ops::Point;
using ops::Term;

/// What cross-entropy saves, in order. From `counted_slot` on, what was not needed is undefined.
enum Slot : std::uint8_t {
  logits_slot,
  targets_slot,
  losses_slot,
  largest_slot,
  log_total_slot,
  counted_slot,
  class_weights_slot,
  row_weights_slot
};

constexpr std::string_view gradient_name = "cross_entropy gradient";

/// The losses, the largest logits and the logs of the totals.
std::vector<Tensor> row_results(const Tensor& targets) {
  const auto for_each_row = [&] { return empty(targets.shape(), float32, targets.device()); };
  return {for_each_row(), for_each_row(), for_each_row()};
}

/// Whether a row's target is a class, and not the ignored one. A GPU reports a target that is out
/// of range only at the next wait, and what is queued until then must not learn from its row.
Tensor counted_rows(const Tensor& targets, const Tensor& logits, std::int32_t ignored) {
  MapBuilder map("cross_entropy count");
  const Term target = load(map, targets);
  const Term is_class = both(at_most(0, target), less(target, target.scalar(logits.size(-1))));
  return map.evaluate(both(is_class, not_equal(target, target.scalar(ignored))).value, bool_);
}

/// The weight of each counted row's class as float32, and zero for the other rows.
Tensor row_weights_of(const Tensor& targets, const Tensor& counted, const Tensor& class_weights) {
  const Tensor found = embedding(where(counted, targets, 0), class_weights.unsqueeze(1));
  return where(counted, found.squeeze(-1).to(float32), 0);
}

Term weight_or_one(MapBuilder& map, const Tensor& weights) {
  return weights.defined() ? load(map, weights) : Term{&map, map.constant(1)};
}

/// `shares` are what each row counts for in a mean.
Tensor reduce_rows(const Tensor& losses, const Tensor& shares, Reduction reduction) {
  // A ratio of means, since the sum of the losses may overflow.
  if (reduction == Reduction::mean) return mean(losses) / mean(shares);
  return ops::reduce_losses(losses, reduction);
}

/// Where the back end holds a row on the chip, finding its total again costs no traffic. A compiled
/// function then takes the losses from this kernel too, and reads the logits only once.
bool try_gradient_by_rows(autograd::Backward& backward, std::int32_t ignored,
                          const Tensor& destination) {
  const std::array inputs{backward.saved(logits_slot), backward.saved(targets_slot),
                          backward.gradient()};
  std::vector<Tensor> outputs = row_results(inputs[1]);
  outputs.push_back(destination);
  ir::Problem problem{.primitive = ir::CrossEntropy{.ignored = ignored, .wants_gradient = true}};
  for (const Tensor& input : inputs) problem.inputs.push_back(view_of(input).layout);
  for (const Tensor& output : outputs) problem.outputs.push_back(view_of(output).layout);
  if (!view_of(destination).storage->context().backend().supports(problem)) return false;
  dispatch(gradient_name, problem.primitive, inputs, outputs);
  return true;
}

/// The softmax times each row's `factor`, but `at_target` for the target, as a pass over the
/// logits. All that depends only on the row is worked out first, so that an element costs one
/// exponential.
Term scaled_softmax(MapBuilder& map, const autograd::Backward& backward, const Tensor& factor,
                    const Tensor& at_target) {
  const Tensor& logits = backward.saved(logits_slot);
  // Positions wrap in 32 bits, but no two in one row are equal.
  MapBuilder rows(gradient_name);
  const Term row = position(rows, Type::i32);
  const Term first = row * row.scalar(logits.size(-1));
  const Tensor target_position =
      rows.evaluate((first + load(rows, backward.saved(targets_slot), Type::i32)).value, int32);

  const auto for_row = [&](const Tensor& values) { return load(map, values.unsqueeze(-1)); };
  const Term logit = load(map, logits);
  const Term shifted = logit - for_row(backward.saved(largest_slot));
  const Term probability = exp(shifted - for_row(backward.saved(log_total_slot)));
  const Term scale = for_row(factor);
  const Term elsewhere = except_where(equal(scale, 0), probability * scale);
  const Term is_target = equal(position(map, Type::i32), for_row(target_position));
  return select(is_target, for_row(at_target), elsewhere);
}

/// (softmax - one-hot) times each row's gradient.
void plain_gradient(autograd::Backward& backward, std::int32_t ignored) {
  const Tensor destination = backward.destination(0);
  if (try_gradient_by_rows(backward, ignored, destination)) return;

  Tensor counted = backward.saved(counted_slot);
  if (!counted.defined()) {
    counted = counted_rows(backward.saved(targets_slot), backward.saved(logits_slot), ignored);
  }
  const Tensor scale = where(counted, backward.gradient(), 0);
  const Tensor at_target = expm1(-backward.saved(losses_slot)) * scale;
  MapBuilder map(gradient_name);
  map.store(scaled_softmax(map, backward, scale, at_target).value, destination);
}

/// With q the smoothed target times the class weights: (softmax * sum(q) - q) times each row's
/// gradient. It is one pass too, so that the difference is rounded once.
void smoothed_gradient(autograd::Backward& backward, double smoothing) {
  const Tensor& class_weights = backward.saved(class_weights_slot);
  const Tensor& row_weights = backward.saved(row_weights_slot);
  const Tensor scale = where(backward.saved(counted_slot), backward.gradient(), 0);
  const Tensor on_target = (row_weights.defined() ? scale * row_weights : scale) * (1 - smoothing);
  const Tensor spread = scale * smoothing;
  const Tensor factor =
      on_target + (class_weights.defined() ? spread * mean(class_weights.to(float32)) : spread);
  const Tensor at_target = exp(-backward.saved(losses_slot)) * factor - on_target;
  // Apart, they and the rest would be more buffers than a WebGPU shader is sure to have.
  const Tensor packed = stack({factor, at_target, spread / backward.saved(logits_slot).size(-1)});

  MapBuilder map(gradient_name);
  const Term softmax = scaled_softmax(map, backward, packed.select(0, 0), packed.select(0, 1));
  const Term on_each = load(map, packed.select(0, 2).unsqueeze(-1));
  map.store((softmax - on_each * weight_or_one(map, class_weights)).value, backward.destination(0));
}

/// Mixes each row's loss with the mean of the losses that all the classes would have.
Tensor smoothed_losses(const std::vector<Tensor>& saved, double smoothing) {
  constexpr std::string_view name = "cross_entropy";
  MapBuilder classes(name);
  const Term logit = load(classes, saved[logits_slot]);
  const Term below_largest = load(classes, saved[largest_slot].unsqueeze(-1)) - logit;
  const Term surprise = below_largest + load(classes, saved[log_total_slot].unsqueeze(-1));
  const Term weighted = surprise * weight_or_one(classes, saved[class_weights_slot]);
  const Tensor uniform = classes.reduce(ir::Reduce::Kind::mean, weighted.value, -1, false, float32);

  MapBuilder rows(name);
  const Term loss = load(rows, saved[losses_slot]);
  const Term on_target = loss * loss.scalar(1 - smoothing);
  const Term first = on_target * weight_or_one(rows, saved[row_weights_slot]);
  const Term mixed = first + loss.scalar(smoothing) * load(rows, uniform);
  Tensor losses = rows.evaluate(only_where(load(rows, saved[counted_slot]), mixed).value, float32);
  if (autograd::needs(saved[logits_slot])) {
    autograd::record(
        name, losses, {saved[logits_slot]}, saved,
        [smoothing](autograd::Backward& backward) { smoothed_gradient(backward, smoothing); });
  }
  return losses;
}

/// Checks what both losses take, and gives a view of `scores` with the classes last.
Tensor with_classes_last(std::string_view name, const Tensor& scores, const Tensor& targets,
                         const NllLossOptions& options) {
  ops::require_plain_reduction(name, options.reduction);
  ops::require_float(name, "the scores", scores.dtype());
  ops::require_same_device(name, scores, targets);
  require(scores.rank() > 0, "{}: expected scores [..., classes], but got []", name);
  const int axis = checked_axis(name, options.axis.value_or(-1), scores.rank());
  const std::int64_t classes = scores.size(axis);

  if (!is_float(targets.dtype())) {
    const auto fits = [&](int along) {
      Shape rows = scores.shape();
      rows.erase(along);
      return rows == targets.shape();
    };
    require(fits(axis), "{}: expected scores [..., classes] and targets [...], but got {} and {}{}",
            name, scores.shape(), targets.shape(),
            scores.rank() > 1 && fits(1) ? "; the classes seem to be second, so give axis=1" : "");
  }
  require(classes > 0 && std::in_range<std::int32_t>(classes),
          "{}: expected from 1 to 2^31 - 1 classes, but the scores are {}", name, scores.shape());
  if (options.weight) {
    ops::require_float(name, "weight", options.weight->dtype());
    ops::require_same_device(name, scores, *options.weight);
    require(options.weight->shape() == Shape{classes},
            "{}: the {} classes along axis {} of {} need a weight each, but got {}", name, classes,
            axis, scores.shape(), options.weight->shape());
  }
  return axis == scores.rank() - 1 ? scores : movedim(scores, axis, -1);
}

void require_hard_targets(std::string_view name, const Tensor& targets,
                          const std::optional<Tensor>& weight) {
  require(targets.dtype() == int32 || targets.dtype() == int64,
          "{}: targets must be int32 or int64, but are {}", name, targets.dtype());
  require<UnsupportedError>(!autograd::needs(weight),
                            "{}: the class weights get no gradient; detach them", name);
}

Tensor against_indices(const Tensor& logits, const Tensor& targets,
                       const CrossEntropyOptions& options) {
  constexpr std::string_view name = "cross_entropy";
  require_hard_targets(name, targets, options.weight);
  const std::vector<Tensor> outputs = row_results(targets);
  const std::int32_t ignored = options.ignore_index;
  dispatch(name, ir::CrossEntropy{ignored}, std::array{logits, targets}, outputs);
  const Tensor& losses = outputs[0];

  const bool is_smoothed = options.label_smoothing > 0;
  const bool counts = is_smoothed || options.weight || options.reduction == Reduction::mean;
  const Tensor counted = counts ? counted_rows(targets, logits, ignored) : Tensor();
  const Tensor weights =
      options.weight ? row_weights_of(targets, counted, *options.weight) : Tensor();
  const Tensor& shares = options.weight ? weights : counted;
  std::vector<Tensor> saved{logits, targets, losses, outputs[1], outputs[2], counted};
  if (is_smoothed) {
    saved.insert(saved.end(), {options.weight.value_or(Tensor()), weights});
    return reduce_rows(smoothed_losses(saved, options.label_smoothing), shares, options.reduction);
  }
  if (autograd::needs(logits)) {
    autograd::record(name, losses, {logits}, saved, [ignored](autograd::Backward& backward) {
      plain_gradient(backward, ignored);
    });
  }
  return reduce_rows(options.weight ? losses * weights : losses, shares, options.reduction);
}

Tensor against_probabilities(const Tensor& logits, const Tensor& targets,
                             const CrossEntropyOptions& options) {
  require(options.ignore_index < 0,
          "cross_entropy: ignore_index is for integer targets, but they are {}", targets.dtype());
  Tensor wanted = targets.to(float32);
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    wanted = wanted * (1 - smoothing) + smoothing / static_cast<double>(logits.size(-1));
  }
  if (options.weight) wanted = wanted * *options.weight;
  return ops::reduce_losses(-sum(log_softmax(logits.to(float32)) * wanted, -1), options.reduction);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  require(options.label_smoothing >= 0 && options.label_smoothing <= 1,
          "cross_entropy: label_smoothing must be in [0, 1], but is {}", options.label_smoothing);
  const bool is_soft = is_float(targets.dtype());
  require(!is_soft || targets.shape() == logits.shape(),
          "cross_entropy: targets must be int32 or int64, or probabilities in the shape of the "
          "logits {}, but are {} {}",
          logits.shape(), targets.dtype(), targets.shape());
  require(!is_soft || options.axis || logits.rank() <= 2,
          "cross_entropy: probabilities {} do not tell where the classes are; give axis=1 as in "
          "PyTorch, or axis=-1",
          targets.shape());
  const Tensor rows = with_classes_last(
      "cross_entropy", logits, targets,
      {.reduction = options.reduction, .weight = options.weight, .axis = options.axis});
  if (!is_soft) return against_indices(rows, targets, options);
  return against_probabilities(rows, movedim(targets, options.axis.value_or(-1), -1), options);
}

Tensor nll_loss(const Tensor& x, const Tensor& targets, const NllLossOptions& options) {
  constexpr std::string_view name = "nll_loss";
  require_hard_targets(name, targets, options.weight);
  const Tensor rows = with_classes_last(name, x, targets, options);
  const Tensor counted = counted_rows(targets, rows, options.ignore_index);
  const Tensor shares =
      options.weight ? row_weights_of(targets, counted, *options.weight) : counted;
  // A target that is out of range is left as it is, so that reading by it reports it.
  const Tensor indices = where(targets == options.ignore_index, 0, targets).unsqueeze(-1);
  const int last = rows.rank() - 1;
  const Tensor reached = ops::reached_by(name, rows, last, indices);
  const Tensor picked =
      ops::gather_along(ir::Indexer::nll_loss, reached, last, indices).squeeze(-1);

  const auto forward = [](Point& at) {
    return except_where(equal(at.operand(1), 0), -at.operand(0) * at.operand(1));
  };
  const auto gradient = [](Point& at) {
    return except_where(equal(at.operand(1), 0), -at.gradient() * at.operand(1));
  };
  const Tensor losses =
      ops::pointwise(name, float32, {picked, shares}, forward, {gradient, nullptr});
  return reduce_rows(losses, shares, options.reduction);
}

}  // namespace tenslet
