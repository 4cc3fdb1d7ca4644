// Losses. Each records the gradient of its terms, and leaves the rest to `sum` and `mean`.
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include <tenslet/ops.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ir/mean.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "runtime/context.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ops::MapBuilder;
using ops::Point;
using ops::Term;

/// What cross-entropy saves, in order. The last is undefined unless the mean needed it.
enum Slot : std::uint8_t {
  logits_slot,
  targets_slot,
  losses_slot,
  largest_slot,
  log_total_slot,
  counted_slot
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
  const auto scalar = [&](std::int64_t value) {
    return Term{&map, map.scalar(static_cast<std::int32_t>(value))};
  };
  const Term number = load(map, targets.to(int32));
  Term is_class = both(less(scalar(-1), number), less(number, scalar(logits.size(-1))));
  if (targets.dtype() == int64) {
    // The cast to int32 wraps, and this one shows where it did.
    const Term whole = load(map, targets.to(float32));
    const Term fits =
        both(at_most(whole.constant(0), whole), at_most(whole, whole.constant(0x1p31F)));
    is_class = both(is_class, fits);
  }
  return map.evaluate(both(is_class, number(Op::not_equal, scalar(ignored))).value, bool_);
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

/// (softmax - one-hot) times each row's gradient, as one pass over the logits. All that depends
/// only on the row is worked out first, so that an element costs one exponential.
void cross_entropy_gradient(autograd::Backward& backward, std::int32_t ignored) {
  const Tensor destination = backward.destination(0);
  if (try_gradient_by_rows(backward, ignored, destination)) return;

  const Tensor& logits = backward.saved(logits_slot);
  const Tensor& targets = backward.saved(targets_slot);
  Tensor counted = backward.saved(counted_slot);
  if (!counted.defined()) counted = counted_rows(targets, logits, ignored);
  MapBuilder scaling(gradient_name);
  const Term counts = load(scaling, counted);
  const Tensor scale =
      scaling.evaluate(only_where(counts, load(scaling, backward.gradient())).value, float32);
  const Tensor at_target = (exp(-backward.saved(losses_slot)) - 1) * scale;

  // Positions wrap in 32 bits, but no two in one row are equal.
  MapBuilder rows(gradient_name);
  const Term row{&rows, rows.index(ir::Type::i32)};
  const Term classes{&rows, rows.scalar(static_cast<std::int32_t>(logits.size(-1)))};
  const Term first = row * classes;
  const Tensor target_position =
      rows.evaluate((first + load(rows, targets.to(int32))).value, int32);

  MapBuilder map(gradient_name);
  const auto for_row = [&](const Tensor& values) { return load(map, values.unsqueeze(-1)); };
  const Term logit = load(map, logits);
  const Term shifted = logit - for_row(backward.saved(largest_slot));
  const Term probability = (shifted - for_row(backward.saved(log_total_slot)))(Op::exp);
  const Term factor = for_row(scale);
  const Term elsewhere = except_where(equal(factor, factor.constant(0)), probability * factor);
  const Term position{&map, map.index(ir::Type::i32)};
  const Term is_target = equal(position, for_row(target_position));
  map.store(select(is_target, for_row(at_target), elsewhere).value, destination);
}

/// The operands are x, the target and the gain.
Term twice_the_error(Point& at) {
  const Term x = at.operand(0);
  const Term error = x - at.operand(1);
  return 2 * (error * at.operand(2)) * at.gradient();
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  ops::require_float("cross_entropy", "logits", logits.dtype());
  require(targets.dtype() == int32 || targets.dtype() == int64,
          "cross_entropy: targets must be int32 or int64, but are {}", targets.dtype());
  ops::require_same_device("cross_entropy", logits, targets);
  require(logits.rank() > 0 && logits.shape().slice(0, -1) == targets.shape(),
          "cross_entropy: expected logits [..., classes] and targets [...], but got {} and {}",
          logits.shape(), targets.shape());
  require(logits.size(-1) > 0 && std::in_range<std::int32_t>(logits.size(-1)),
          "cross_entropy: expected from 1 to 2^31 - 1 classes, but logits are {}", logits.shape());

  const std::vector<Tensor> outputs = row_results(targets);
  const std::int32_t ignored = options.ignore_index;
  dispatch("cross_entropy", ir::CrossEntropy{ignored}, std::array{logits, targets}, outputs);
  const Tensor& losses = outputs[0];
  const bool is_mean = options.reduction == Reduction::mean;
  const Tensor counted = is_mean ? counted_rows(targets, logits, ignored) : Tensor();
  if (autograd::needs(logits)) {
    autograd::record(
        "cross_entropy", losses, {logits},
        {logits, targets, losses, outputs[1], outputs[2], counted},
        [ignored](autograd::Backward& backward) { cross_entropy_gradient(backward, ignored); });
  }

  if (options.reduction == Reduction::none) return losses;
  if (options.reduction == Reduction::sum) return sum(losses);
  // A ratio of means, since the sum of the losses may overflow.
  return mean(losses) / mean(counted);
}

Tensor mse_loss(const Tensor& x, const Tensor& target, Reduction reduction) {
  ops::require_float("mse_loss", "x", x.dtype());
  ops::require_float("mse_loss", "target", target.dtype());
  require(x.shape() == target.shape(), "mse_loss: x {} and target {} must have one shape",
          x.shape(), target.shape());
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
  if (reduction == Reduction::none) return squares;
  if (reduction == Reduction::sum) return sum(squares);
  return sum(squares) / (static_cast<double>(x.numel()) * gain);
}

}  // namespace tenslet
