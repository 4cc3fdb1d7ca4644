// Quantizing and back. One axis is the Quantize primitive, and any other choice of axes is a Reduce
// and a Map.
#include "ops/quantize.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ir/fp8.hpp"
#include "ops/checks.hpp"
#include "ops/composites.hpp"
#include "ops/formula.hpp"
#include "ops/layout.hpp"
#include "ops/reduction.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

void require_target(std::string_view name, const Tensor& x, DType dtype) {
  ops::require_float(name, "x", x.dtype());
  require(is_fp8(dtype), "{}: the dtype must be float8_e4m3 or float8_e5m2, but is {}", name,
          dtype);
}

void require_scale(std::string_view name, std::string_view argument, const Tensor& x,
                   const Tensor& scale) {
  require(scale.dtype() == float32, "{}: the scale of {} must be float32, but is {}", name,
          argument, scale.dtype());
  ops::require_same_device(name, x, scale);
  require(ops::broadcast_shape(x.shape(), scale.shape()) == x.shape(),
          "{}: the scale of {} is {}, which does not broadcast to {}", name, argument,
          scale.shape(), x.shape());
}

/// Runs a whole expression, whose inputs are float tensors that broadcast.
Tensor evaluate(const ir::Expr& expr, std::initializer_list<Tensor> inputs, DType dtype) {
  ops::MapBuilder map("quantize");
  for (const Tensor& input : inputs) map.load(input, ir::Type::f32);
  map.body() = expr;
  return map.evaluate(expr.results.front(), dtype);
}

Quantized quantize_along(const Tensor& x, DType dtype, int axis) {
  Dims order = x.shape();
  std::iota(order.begin(), order.end(), 0);
  Dims inverse = order;
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  std::rotate(inverse.begin() + axis, inverse.end() - 1, inverse.end());

  const Tensor rows = x.permute(order);
  const std::array outputs{ops::empty_padded(rows.shape(), dtype, x.device()),
                           empty(rows.shape().slice(0, -1), float32, x.device())};
  dispatch("quantize", ir::Quantize{}, {&rows, 1}, outputs);
  return {outputs[0].permute(inverse), outputs[1].unsqueeze(axis)};
}

Quantized quantize_nothing(const Tensor& x, DType dtype, const Axes& axis) {
  const Shape shape = sum(x, axis, axis.list().has_value()).shape();
  return {empty(x.shape(), dtype, x.device()), full(shape, ir::least_scale, float32, x.device())};
}

Quantized quantize_values(const Tensor& x, DType dtype, const Axes& axis) {
  const NoGradScope no_grad;
  if (x.numel() == 0) return quantize_nothing(x, dtype, axis);
  const std::optional<Dims>& list = axis.list();
  if (!list || list->size() != 1) return composite::quantize(x, dtype, axis);
  return quantize_along(x, dtype, checked_axis("quantize", (*list)[0], x.rank()));
}

}  // namespace

void ops::require_quantized(std::string_view operation, std::string_view argument,
                            const Quantized& x) {
  require(is_fp8(x.data.dtype()), "{}: the data of {} must be FP8, but are {}; quantize them first",
          operation, argument, x.data.dtype());
  require_scale(operation, argument, x.data, x.scale);
}

void ops::refuse_gradient(const Tensor& result, const std::vector<Tensor>& inputs) {
  const auto is_needed = [](const Tensor& input) { return autograd::needs(input); };
  if (std::ranges::none_of(inputs, is_needed)) return;
  autograd::set_history(result, autograd::refusal("FP8, which is for inference"));
}

Quantized composite::quantize(const Tensor& x, DType dtype, const Axes& axis) {
  const Tensor peak = ops::largest_magnitude("quantize", x, axis);
  const Tensor scale =
      evaluate(ir::scale_from_peak(dtype), {axis.list() ? peak : peak.reshape({})}, float32);
  return {evaluate(ir::divide_by_scale(), {x, scale}, dtype), scale};
}

Quantized quantize(const Tensor& x, DType dtype, const Axes& axis) {
  require_target("quantize", x, dtype);
  Quantized result = quantize_values(x, dtype, axis);
  ops::refuse_gradient(result.data, {x});
  ops::refuse_gradient(result.scale, {x});
  return result;
}

Quantized quantize_with_scale(const Tensor& x, const Tensor& scale, DType dtype) {
  require_target("quantize_with_scale", x, dtype);
  require_scale("quantize_with_scale", "x", x, scale);
  const Tensor data = evaluate(ir::divide_by_scale(), {x, scale}, dtype);
  ops::refuse_gradient(data, {x, scale});
  return {data, scale};
}

Tensor dequantize(const Quantized& x, DType dtype) {
  ops::require_quantized("dequantize", "x", x);
  ops::require_float("dequantize", "the dtype", dtype);
  ops::MapBuilder map("dequantize");
  const ops::Term data{&map, map.load_fp8(x.data)};
  Tensor result = map.evaluate((data * load(map, x.scale)).value, dtype);
  ops::refuse_gradient(result, {x.data, x.scale});
  return result;
}

}  // namespace tenslet
