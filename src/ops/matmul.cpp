// matmul, linear, gemm, addmm and the scaled forms: one Matmul each, which differ in their
// epilogues. So is each gradient, whose operands are transposed views and never copies.
#include <array>
#include <utility>

#include <tenslet/math.hpp>
#include <tenslet/ops.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "ops/map_builder.hpp"
#include "ops/quantize.hpp"
#include "runtime/overlap.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ir::Type;
using ir::Value;
using ops::require_factors;

/// result = alpha * (a b) * a_scale * b_scale + beta * addend. What is absent is left out of the
/// kernel.
struct Product {
  Tensor a;
  Tensor b;
  Tensor result{};
  /// Of the result's shape, if it is defined.
  Tensor addend{};
  /// Alpha and beta.
  std::optional<std::array<float, 2>> factors{};
  /// For FP8 operands. Both are of the result's shape.
  Tensor a_scale{};
  Tensor b_scale{};

  /// What the epilogue reads after the product itself, in order.
  std::array<Tensor*, 3> extras() { return {&addend, &a_scale, &b_scale}; }
};

Shape batch_of(const Tensor& x) { return x.shape().slice(0, std::max(x.rank() - 2, 0)); }

Shape product_shape(std::string_view name, const Tensor& a, const Tensor& b) {
  require(a.rank() > 0 && b.rank() > 0, "{}: operands need at least one axis, but are {} and {}",
          name, a.shape(), b.shape());
  const std::int64_t rows = b.size(b.rank() == 1 ? 0 : -2);
  require(a.size(-1) == rows, "{}: a {} has {} columns, but b {} has {} rows", name, a.shape(),
          a.size(-1), b.shape(), rows);
  std::optional<Shape> shape = ops::broadcast_shape(batch_of(a), batch_of(b));
  if (!shape)
    fail("{}: the leading axes of {} and {} do not broadcast", name, a.shape(), b.shape());
  if (a.rank() > 1) shape->push_back(a.size(-2));
  if (b.rank() > 1) shape->push_back(b.size(-1));
  return *shape;
}

Shape linear_shape(std::string_view name, const Tensor& x, const Tensor& weight,
                   const std::optional<Tensor>& bias) {
  ops::require_linear(name, x, weight.shape(), bias);
  Shape shape = x.shape();
  shape[-1] = weight.size(0);
  return shape;
}

/// Gives a vector operand, and so the result, the axis of size one that it lacks.
void make_matrices(Product& product) {
  const auto add_axis = [&](Tensor& operand, int axis) {
    operand = operand.unsqueeze(axis);
    product.result = product.result.unsqueeze(axis);
    for (Tensor* tensor : product.extras()) {
      if (tensor->defined()) *tensor = tensor->unsqueeze(axis);
    }
  };
  if (product.b.rank() == 1) add_axis(product.b, -1);
  if (product.a.rank() == 1) add_axis(product.a, -2);
}

/// Against one matrix, a's batch is only more rows, and one tall product fills its tiles better
/// than many short ones. That is worth a copy of a, but the result has to stay where it is.
void fold_batch(Product& product) {
  if (product.b.rank() != 2 || product.a.rank() == 2) return;
  const Tensor& result = product.result;
  const Shape shape{result.numel() / result.size(-1), result.size(-1)};
  const auto strides = reshaped_strides(result.shape(), result.strides(), shape);
  if (!strides) return;
  product.result = result.as_strided(shape, *strides);
  product.a = product.a.reshape({shape[0], product.a.size(-1)});
  for (Tensor* tensor : product.extras()) {
    if (tensor->defined()) *tensor = tensor->reshape(shape);
  }
}

void broadcast_batch(Product& product) {
  if (product.result.rank() == 2) return;
  for (Tensor* operand : {&product.a, &product.b}) {
    Shape shape = product.result.shape();
    shape[-2] = operand->size(-2);
    shape[-1] = operand->size(-1);
    if (shape != operand->shape()) *operand = operand->expand(shape);
  }
}

/// Multiplies by one scale after the other, since their product may underflow where the result does
/// not. What the first has beyond 2^64 comes last, so that it cannot overflow a sum of FP8
/// products, which is less than that. Its parts depend on the row alone, so an element pays one
/// more multiply.
Value times_scales(ir::Expr& expr, Value sum, Value a_scale, Value b_scale) {
  const Value within = expr.apply(Op::minimum, a_scale, expr.constant(0x1p64F));
  const Value ratio = expr.apply(Op::multiply, a_scale, expr.constant(0x1p-64F));
  const Value beyond = expr.apply(Op::maximum, ratio, expr.constant(1.0F));
  for (const Value factor : {within, b_scale, beyond}) sum = expr.apply(Op::multiply, sum, factor);
  return sum;
}

ir::Expr epilogue_of(const Product& product) {
  ir::Expr expr;
  expr.code.reserve(7);
  const auto term = [&](int number) {
    const Value input = expr.input(number, Type::f32);
    return product.factors ? expr.apply(Op::multiply, input, expr.scalar(number, Type::f32))
                           : input;
  };
  Value first = term(0);
  if (product.a_scale.defined()) {
    const int number = product.addend.defined() ? 2 : 1;
    const Value a_scale = expr.input(number, Type::f32);
    first = times_scales(expr, first, a_scale, expr.input(number + 1, Type::f32));
  }
  expr.results = {product.addend.defined() ? expr.apply(Op::add, first, term(1)) : first};
  return expr;
}

/// With k = 0 the product is zero, and only the addend is left.
void store_addend(std::string_view name, const Product& product) {
  ops::MapBuilder map(name);
  Value value =
      product.addend.defined() ? map.load(product.addend, Type::f32) : map.zero(Type::f32);
  if (product.addend.defined() && product.factors) {
    value = map.apply(Op::multiply, value, map.scalar((*product.factors)[1]));
  }
  map.store(value, product.result);
}

void run(std::string_view name, Product product, std::optional<Precision> precision) {
  if (product.result.numel() == 0) return;
  if (product.a.size(-1) == 0) return store_addend(name, product);
  make_matrices(product);
  fold_batch(product);
  broadcast_batch(product);

  Settings settings = current_settings();
  settings.precision = precision.value_or(settings.precision);
  const std::size_t terms = product.addend.defined() ? 2 : 1;
  const auto [alpha, beta] = product.factors.value_or(std::array{1.0F, 1.0F});
  const std::array scalars{ir::word(alpha), ir::word(beta)};
  const ir::Primitive primitive = ir::Matmul{epilogue_of(product), settings};
  std::array<Tensor, 5> inputs{std::move(product.a), std::move(product.b)};
  std::size_t count = 2;
  for (Tensor* tensor : product.extras()) {
    if (tensor->defined()) inputs[count++] = std::move(*tensor);
  }
  dispatch(name, primitive, {inputs.data(), count}, {&product.result, 1},
           {scalars.data(), product.factors ? terms : 0});
}

/// [..., n] as [rows, n].
Tensor as_rows(const Tensor& x) {
  return x.reshape({element_count(x.shape().slice(0, -1)), x.size(-1)});
}

/// Gives an input of the given shape the gradient a b, summed over any batch axes that it lacks.
void add_product(autograd::Backward& backward, std::size_t input, const Shape& shape,
                 const Tensor& a, const Tensor& b, std::optional<Precision> precision) {
  const std::string_view name = "matmul gradient";
  const Shape whole = product_shape(name, a, b);
  if (whole == shape) {
    const auto [destination, addend] = backward.accumulation(input, true);
    return run(name, {.a = a, .b = b, .result = destination, .addend = addend}, precision);
  }
  const Tensor terms = empty(whole, float32, a.device());
  run(name, {.a = a, .b = b, .result = terms}, precision);
  backward.add(input, terms);
}

/// For inputs (a, b) of these shapes, which are also what is saved, and the product's gradient.
void add_factors(autograd::Backward& backward, const Shape& a_shape, const Shape& b_shape,
                 Tensor gradient, std::optional<Precision> precision) {
  const bool a_is_vector = a_shape.size() == 1;
  const bool b_is_vector = b_shape.size() == 1;
  if (b_is_vector) gradient = gradient.unsqueeze(-1);
  if (a_is_vector) gradient = gradient.unsqueeze(-2);
  if (backward.needs(0)) {
    const Tensor& b = backward.saved(1);
    add_product(backward, 0, a_shape, gradient, b_is_vector ? b.unsqueeze(0) : b.transpose(-1, -2),
                precision);
  }
  if (!backward.needs(1)) return;
  Tensor a = a_is_vector ? backward.saved(0).unsqueeze(0) : backward.saved(0);
  if (b_shape.size() <= 2) {
    // The sum over the batch is then part of the product.
    a = as_rows(a);
    gradient = as_rows(gradient);
  }
  if (b_is_vector) std::swap(a, gradient);
  add_product(backward, 1, b_shape, a.transpose(-1, -2), gradient, precision);
}

/// Of result = alpha * (a b) + beta * addend, where the addend may be undefined, and broadcasts.
void record_product(std::string_view name, const Product& product,
                    std::optional<Precision> precision) {
  using autograd::needs;
  const Tensor& a = product.a;
  const Tensor& b = product.b;
  if (!needs(a) && !needs(b) && !needs(product.addend)) return;
  autograd::record(name, product.result, {a, b, product.addend},
                   {autograd::only_if(needs(b), a), autograd::only_if(needs(a), b)},
                   [a_shape = a.shape(), b_shape = b.shape(), factors = product.factors,
                    precision](autograd::Backward& backward) {
                     const auto scaled = [&](std::size_t term) {
                       const float factor = factors ? factors->at(term) : 1;
                       return factor == 1 ? backward.gradient() : backward.gradient() * factor;
                     };
                     if (backward.needs(2)) backward.add(2, scaled(1));
                     // Only gemm's result can have another dtype than its operands.
                     const Tensor& operand = backward.saved(backward.needs(0) ? 1 : 0);
                     if (!operand.defined()) return;
                     add_factors(backward, a_shape, b_shape, scaled(0).to(operand.dtype()),
                                 precision);
                   });
}

/// An operand's scale with as many axes as its data. `summed` is the product's k.
Tensor factor_scale(std::string_view name, std::string_view argument, const Quantized& x,
                    int summed) {
  Tensor scale = ops::with_rank(x.scale, x.data.rank());
  require(scale.size(summed) == 1,
          "{}: the scale of {} is {}, which varies along the axis that is summed; quantize it with "
          "axis {}, or with none",
          name, argument, x.scale.shape(), summed);
  return scale;
}

/// Takes a product that has no result yet, and whose extras are still to be broadcast.
Tensor run_scaled(std::string_view name, Product product, const Shape& shape, DType dtype) {
  require(is_float(dtype) || is_fp8(dtype), "{}: the dtype must be a float or FP8, but is {}", name,
          dtype);
  ops::require_same_device(name, product.a, product.b);
  Tensor result = ops::empty_padded(shape, dtype, product.a.device());
  const std::vector inputs{product.a, product.b, product.addend, product.a_scale, product.b_scale};
  product.result = result;
  for (Tensor* tensor : product.extras()) {
    if (tensor->defined()) *tensor = tensor->expand(shape);
  }
  run(name, std::move(product), std::nullopt);
  ops::refuse_gradient(result, inputs);
  return result;
}

/// That both have `rank` axes, and agree in those before the last two.
void require_matrices(std::string_view name, const Tensor& a, const Tensor& b, int rank) {
  require_factors(name, a, b);
  require(a.rank() == rank && b.rank() == rank && batch_of(a) == batch_of(b) &&
              a.size(-1) == b.size(-2),
          "{0}: expected a [{1}m, k] and b [{1}k, n], but got {2} and {3}", name,
          rank == 3 ? "batch, " : "", a.shape(), b.shape());
}

Tensor product_plus(std::string_view name, const Tensor& x, const Tensor& a, const Tensor& b,
                    const AddmmOptions& options) {
  ops::require_float(name, "x", x.dtype());
  ops::require_same_device(name, x, a);
  const Shape shape = product_shape(name, a, b);
  require(ops::broadcast_shape(shape, x.shape()) == shape,
          "{}: x {} does not broadcast to the product's {}", name, x.shape(), shape);
  Product product{.a = a, .b = b, .result = ops::empty_padded(shape, a.dtype(), a.device())};
  if (options.alpha != 1 || options.beta != 1) {
    product.factors = {static_cast<float>(options.alpha), static_cast<float>(options.beta)};
  }
  if (options.beta != 0) product.addend = x.expand(shape);
  run(name, product, std::nullopt);
  product.addend = x;
  record_product(name, product, std::nullopt);
  return product.result;
}

}  // namespace

Tensor scaled_matmul(const Quantized& a, const Quantized& b, DType dtype) {
  constexpr std::string_view name = "scaled_matmul";
  ops::require_quantized(name, "a", a);
  ops::require_quantized(name, "b", b);
  require(a.data.rank() >= 2 && b.data.rank() >= 2,
          "{}: operands need at least two axes, but are {} and {}", name, a.data.shape(),
          b.data.shape());
  const Product product{.a = a.data,
                        .b = b.data,
                        .a_scale = factor_scale(name, "a", a, -1),
                        .b_scale = factor_scale(name, "b", b, -2)};
  return run_scaled(name, product, product_shape(name, a.data, b.data), dtype);
}

Tensor scaled_linear(const Quantized& x, const Quantized& weight, const std::optional<Tensor>& bias,
                     DType dtype) {
  constexpr std::string_view name = "scaled_linear";
  ops::require_quantized(name, "x", x);
  ops::require_quantized(name, "weight", weight);
  const Shape shape = linear_shape(name, x.data, weight.data, bias);
  const Product product{.a = x.data,
                        .b = weight.data.T(),
                        .addend = bias.value_or(Tensor()),
                        .a_scale = factor_scale(name, "x", x, -1),
                        .b_scale = factor_scale(name, "weight", weight, -1).squeeze(-1)};
  return run_scaled(name, product, shape, dtype);
}

Tensor matmul(const Tensor& a, const Tensor& b, std::optional<Precision> precision) {
  require_factors("matmul", a, b);
  const Shape shape = product_shape("matmul", a, b);
  // Against a vector the result's rows have one element, and its last axis is m.
  Tensor result = b.rank() == 1 ? empty(shape, a.dtype(), a.device())
                                : ops::empty_padded(shape, a.dtype(), a.device());
  const Product product{.a = a, .b = b, .result = result};
  run("matmul", product, precision);
  record_product("matmul", product, precision);
  return result;
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              std::optional<Precision> precision) {
  require_factors("linear", x, weight);
  const Shape shape = linear_shape("linear", x, weight, bias);
  Tensor result = ops::empty_padded(shape, x.dtype(), x.device());
  // No gradient passes through a view of a leaf whose elements share addresses.
  const bool repeats = autograd::needs(weight) && runtime::overlaps_itself(view_of(weight).layout);
  Product product{.a = x, .b = (repeats ? weight.contiguous() : weight).T(), .result = result};
  if (bias) product.addend = bias->expand(shape);
  run("linear", product, precision);
  if (bias) product.addend = *bias;
  record_product("linear", product, precision);
  return result;
}

Tensor bmm(const Tensor& a, const Tensor& b) {
  require_matrices("bmm", a, b, 3);
  return matmul(a, b);
}

Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, const AddmmOptions& options) {
  require_matrices("addmm", a, b, 2);
  return product_plus("addmm", x, a, b, options);
}

Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b, const AddmmOptions& options) {
  require_matrices("baddbmm", a, b, 3);
  return product_plus("baddbmm", x, a, b, options);
}

void gemm(const Tensor& a, const Tensor& b, const Tensor& c, float alpha, float beta,
          std::optional<Precision> precision) {
  require_factors("gemm", a, b);
  ops::require_float("gemm", "c", c.dtype());
  ops::require_same_device("gemm", a, c);
  const Shape shape = product_shape("gemm", a, b);
  require(c.shape() == shape, "gemm: the product of {} and {} is {}, but c is {}", a.shape(),
          b.shape(), shape, c.shape());
  Product product{.a = a,
                  .b = b,
                  .result = c,
                  .addend = beta == 0 ? Tensor() : c,
                  .factors = std::array{alpha, beta}};
  if (!autograd::tracks_writes("gemm", c) && !autograd::needs(a) && !autograd::needs(b)) {
    return run("gemm", std::move(product), precision);
  }
  // It is computed aside, so that `copy_` sees to the history of c and of its views.
  for (Tensor* operand : {&product.a, &product.b}) {
    if (view_of(*operand).storage == view_of(c).storage) *operand = operand->clone();
  }
  product.result = ops::empty_padded(shape, c.dtype(), c.device());
  run("gemm", product, precision);
  record_product("gemm", product, precision);
  c.copy_(product.result);
}

}  // namespace tenslet
