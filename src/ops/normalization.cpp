// Softmax and the norms, each with its gradient and its composite.
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include <tenslet/normalization.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/composites.hpp"
#include "ops/formula.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

void softmax_gradient(autograd::Backward& backward, bool is_log, int axis) {
  const Tensor& result = backward.saved(0);
  const Tensor wide = backward.gradient().to(float32);
  const Tensor total = sum(is_log ? wide : wide * result, axis, true);
  ops::MapBuilder map("softmax gradient");
  const ops::Term y = load(map, result);
  const ops::Term gradient = load(map, backward.gradient());
  const ops::Term all = load(map, total);
  const ops::Term value = is_log ? gradient - y(ir::Op::exp) * all : y * (gradient - all);
  map.store(value.value, backward.destination(0));
}

/// For inputs (x, weight, bias), of which the first two are saved.
void norm_gradient(autograd::Backward& backward, bool centred, float eps) {
  const Tensor& x = backward.saved(0);
  const Tensor& weight = backward.saved(1);
  if (x.numel() == 0) return;
  // The addend is how a residual connection's gradient comes for free.
  const auto [destination, addend] =
      backward.needs(0)
          ? backward.accumulation(0, false)
          : autograd::Backward::Accumulation{empty(x.shape(), x.dtype(), x.device()), {}};
  const ir::NormGradient primitive{.centred = centred,
                                   .has_weight = weight.defined(),
                                   .has_addend = addend.defined(),
                                   .wants_weight = backward.needs(1),
                                   .wants_bias = backward.needs(2)};
  std::vector inputs{x, backward.gradient()};
  if (primitive.has_weight) inputs.push_back(weight);
  if (primitive.has_addend) inputs.push_back(addend);
  std::vector outputs{destination};
  if (primitive.wants_weight) outputs.push_back(backward.destination(1));
  if (primitive.wants_bias) outputs.push_back(backward.destination(2));
  dispatch("norm gradient", primitive, inputs, outputs, std::array{ir::word(eps)});
}

Tensor run_softmax(std::string_view name, ir::Softmax primitive, const Tensor& x, int axis) {
  ops::require_float(name, "x", x.dtype());
  if (x.rank() == 0) return run_softmax(name, primitive, x.unsqueeze(0), axis).squeeze(0);
  axis = checked_axis(name, axis, x.rank());
  Dims order = ops::memory_order({&x, 1});
  Tensor result = ops::empty_like({&x, 1}, order, x.dtype());

  // The primitive works along the last axis. The others keep their order in memory.
  std::int64_t* const position = std::ranges::find(order, axis);
  std::rotate(position, position + 1, order.end());
  const auto arrange = [&](const Tensor& tensor) {
    return std::array{ops::is_row_major(order) ? tensor : tensor.permute(order)};
  };
  dispatch(name, primitive, arrange(x), arrange(result));
  if (autograd::needs(x)) {
    autograd::record(name, result, {x}, {result}, [primitive, axis](autograd::Backward& backward) {
      softmax_gradient(backward, primitive.log, axis);
    });
  }
  return result;
}

Tensor run_norm(std::string_view name, bool centred, const Tensor& x,
                const std::optional<Tensor>& weight, const std::optional<Tensor>& bias, float eps) {
  ops::require_float(name, "x", x.dtype());
  require(x.rank() > 0, "{}: x needs at least one axis, but has none", name);
  require(std::isfinite(eps) && eps >= 0, "{}: eps must be finite and not negative, but is {}",
          name, eps);
  std::array<Tensor, 3> inputs{x};
  std::size_t count = 1;
  const auto add_vector = [&](std::string_view argument, const Tensor& vector) {
    ops::require_float(name, argument, vector.dtype());
    require(vector.rank() == 1 && vector.size(0) == x.size(-1),
            "{}: x {} needs a {} [{}], but got {}", name, x.shape(), argument, x.size(-1),
            vector.shape());
    inputs[count++] = vector;
  };
  if (weight) add_vector("weight", *weight);
  if (bias) add_vector("bias", *bias);

  // Row-major whatever x is, because a linear layer usually follows and folds the leading axes.
  Tensor result = ops::is_padded(x) ? ops::empty_padded(x.shape(), x.dtype(), x.device())
                                    : empty(x.shape(), x.dtype(), x.device());
  const ir::Norm primitive{
      .centred = centred, .has_weight = weight.has_value(), .has_bias = bias.has_value()};
  dispatch(name, primitive, {inputs.data(), count}, {&result, 1}, std::array{ir::word(eps)});
  if (autograd::needs(x) || autograd::needs(weight) || autograd::needs(bias)) {
    const Tensor gain = weight.value_or(Tensor());
    autograd::record(
        name, result, {x, gain, bias.value_or(Tensor())}, {x, gain},
        [centred, eps](autograd::Backward& backward) { norm_gradient(backward, centred, eps); });
  }
  return result;
}

Tensor run_norm_over(std::string_view name, bool centred, const Tensor& x, const Shape& shape,
                     const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                     float eps) {
  const int axes = shape.size();
  require(axes > 0 && axes <= x.rank() && x.shape().slice(-axes, x.rank()) == shape,
          "{}: x {} must end in normalized_shape, which is {} and must not be empty", name,
          x.shape(), shape);
  const auto flat = [&](std::string_view argument, const std::optional<Tensor>& given) {
    if (!given) return given;
    require(given->shape() == shape, "{}: x {} needs a {} {}, but got {}", name, x.shape(),
            argument, shape, given->shape());
    return std::optional(flatten(*given));
  };
  const Tensor rows =
      run_norm(name, centred, flatten(x, -axes), flat("weight", weight), flat("bias", bias), eps);
  return axes == 1 ? rows : rows.reshape(x.shape());
}

Tensor below_maximum(const Tensor& x, int axis) {
  const Tensor wide = x.to(float32);
  return wide - max(wide, axis, true);
}

}  // namespace

Tensor softmax(const Tensor& x, int axis) {
  return run_softmax("softmax", {.log = false}, x, axis);
}

Tensor composite::softmax(const Tensor& x, int axis) {
  const Tensor weights = exp(below_maximum(x, axis));
  return (weights / sum(weights, axis, true)).to(x.dtype());
}

Tensor log_softmax(const Tensor& x, int axis) {
  return run_softmax("log_softmax", {.log = true}, x, axis);
}

Tensor composite::log_softmax(const Tensor& x, int axis) {
  const Tensor shifted = below_maximum(x, axis);
  return (shifted - log(sum(exp(shifted), axis, true))).to(x.dtype());
}

Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, float eps) {
  return run_norm("layer_norm", true, x, weight, bias, eps);
}

Tensor layer_norm(const Tensor& x, const NormalizedShape& shape,
                  const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                  float eps) {
  return run_norm_over("layer_norm", true, x, shape.sizes, weight, bias, eps);
}

Tensor composite::layer_norm(const Tensor& x, const std::optional<Tensor>& weight,
                             const std::optional<Tensor>& bias, float eps) {
  const Tensor wide = x.to(float32);
  const Tensor scaled = composite::rms_norm(wide - mean(wide, -1, true), weight, eps);
  return (bias ? scaled + *bias : scaled).to(x.dtype());
}

Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, float eps) {
  return run_norm("rms_norm", false, x, weight, std::nullopt, eps);
}

Tensor rms_norm(const Tensor& x, const NormalizedShape& shape, const std::optional<Tensor>& weight,
                std::optional<float> eps) {
  return run_norm_over("rms_norm", false, x, shape.sizes, weight, std::nullopt,
                       eps.value_or(std::numeric_limits<float>::epsilon()));
}

Tensor composite::rms_norm(const Tensor& x, const std::optional<Tensor>& weight, float eps) {
  const Tensor wide = x.to(float32);
  const Tensor unit = wide * rsqrt(mean(wide * wide, -1, true) + eps);
  return (weight ? unit * *weight : unit).to(x.dtype());
}

}  // namespace tenslet
