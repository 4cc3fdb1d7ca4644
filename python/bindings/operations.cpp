// The operations of ops.hpp.
#include "operations.hpp"
#include "default_dtype.hpp"

namespace tenslet::python {
namespace {

struct BasicOperations : Operations {
  void bind_creation();
  void bind_elementwise();
  void bind_arithmetic();
  void bind_reductions();
  void bind_products();
  void bind_sampling();
  void bind_networks();
};

template <class Dividend>
Tensor divided(const Dividend& a, const TensorOrNumber& b, std::optional<RoundingMode> mode) {
  return div(a, b, mode.value_or(RoundingMode::none));
}

/// As in NumPy, integers give integers.
Tensor range(const Number& start, const std::optional<Number>& stop, const Number& step,
             std::optional<DType> dtype, Device device) {
  const auto is_real = [](const Number& number) { return std::holds_alternative<double>(number); };
  const Number last = stop.value_or(start);
  const DType usual = is_real(start) || is_real(last) || is_real(step) ? float32 : int32;
  return arange(stop ? start : 0, last, step, dtype.value_or(usual), device);
}

Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& mask,
              const CausalArgument& causal, std::optional<float> scale, double dropout) {
  return attention(
      q, k, v,
      {.mask = mask, .causal = take_causal(causal, q, k), .scale = scale, .dropout = dropout});
}

template <Tensor (*operation)(const Tensor&, int)>
Tensor after_cast(const Tensor& x, int axis, std::optional<DType> dtype) {
  return operation(x.to(dtype.value_or(x.dtype())), axis);
}

template <Tensor (*make)(const Shape&, DType, Device)>
Tensor create(const Shape& shape, DTypeOr<float32> dtype, Device device, bool requires_grad) {
  return make(shape, dtype, device).set_requires_grad(requires_grad);
}

Tensor create_full(const Shape& shape, const Number& value, DTypeOr<float32> dtype, Device device,
                   bool requires_grad) {
  return full(shape, value, dtype, device).set_requires_grad(requires_grad);
}

void BasicOperations::bind_creation() {
  const auto grad = "requires_grad"_a = false;
  const auto dtype = "dtype"_a = nb::none();
  const auto device = "device"_a = nb::none();
  def(module, "empty", &create<empty>, "A tensor of unspecified contents.", "shape"_a, dtype,
      device, grad);
  def(module, "zeros", &create<zeros>, "A tensor of zeros.", "shape"_a, dtype, device, grad);
  def(module, "ones", &create<ones>, "A tensor of ones.", "shape"_a, dtype, device, grad);
  def(module, "full", &create_full, "A tensor of one value.", "shape"_a, "value"_a, dtype, device,
      grad);
  def(module, "arange", &range, "As `range`. Integers give int32, and any float gives float32.",
      "start"_a, "stop"_a = nb::none(), "step"_a = 1, "dtype"_a = nb::none(), device);
  def(module, "rand", &create<rand>, "Uniform in [0, 1).", "shape"_a, dtype, device, grad);
  def(module, "randn", &create<randn>, "Standard normal.", "shape"_a, dtype, device, grad);
  def(module, "rng_state", &rng_state, "A copy of a device's generator.", device);
  def(module, "set_rng_state", &set_rng_state,
      "Puts back a generator that `rng_state` copied, on any device.", "state"_a, device);
  def(module, "manual_seed", &manual_seed, "Restarts every device's generator.", "seed"_a);
}

void BasicOperations::bind_elementwise() {
  both("abs", &abs, "The magnitude of each element.");
  both("sign", &sign, "-1, 0 or 1.");
  both("floor", &floor, "Rounds down.");
  both("ceil", &ceil, "Rounds up.");
  both("round", &round, "Rounds to nearest, and ties to even.");
  both("exp", &exp, "e to the power of each element.");
  both("log", &log, "The natural logarithm.");
  both("sqrt", &sqrt, "The square root.");
  both("rsqrt", &rsqrt, "1 / sqrt(x).");
  both("sin", &sin, "The sine, of radians.");
  both("cos", &cos, "The cosine, of radians.");
  both("tanh", &tanh, "The hyperbolic tangent.");
  both("erf", &erf, "The error function.");
  both("relu", &relu, "max(x, 0).");
  both("sigmoid", &sigmoid, "1 / (1 + exp(-x)).");
  both("silu", &silu, "x * sigmoid(x).");
  both("gelu", &gelu, "GELU through erf, or approximated by tanh.", "approximate"_a = "none");
  both("isnan", &isnan, "Where the elements are NaN.");
  both("isfinite", &isfinite, "Where the elements are neither infinite nor NaN.");
  both("logical_not", &logical_not, "Where the elements are zero.");
  both("logical_and", &logical_and, "Where neither is zero.", "other"_a);
  both("logical_or", &logical_or, "Where either is not zero.", "other"_a);
  both("logical_xor", &logical_xor, "Where exactly one is zero.", "other"_a);
  def(module, "where", &where, "a where `condition` holds, else b.", "condition"_a, "a"_a, "b"_a);
}

void BasicOperations::bind_arithmetic() {
  binary<pow>("pow", "a to the power of b. Two integers give an integer.");
  binary<maximum>("maximum", "The greater of each pair. NaN wins.");
  binary<minimum>("minimum", "The lesser of each pair. NaN wins.");
  binary<floor_divide>("floor_divide", "a // b. An integer divided by zero gives zero.");
  binary<remainder>("remainder", "a % b, which has the sign of b.");
  binary<fmod>("fmod", "What a division toward zero leaves, which has the sign of a.");
  binary<bitwise_and>("bitwise_and", "a & b, of integers or bools.");
  binary<bitwise_or>("bitwise_or", "a | b, of integers or bools.");
  binary<bitwise_xor>("bitwise_xor", "a ^ b, of integers or bools.");
  binary<bitwise_left_shift>("bitwise_left_shift", "a << b, of integers.");
  binary<bitwise_right_shift>("bitwise_right_shift", "a >> b, of integers. It keeps the sign.");
  both("bitwise_not", &bitwise_not, "~x, of integers or bools.");

  const char* const quotient = "a / b, perhaps rounded toward zero or down. Then integers stay so.";
  const auto rounding_mode = "rounding_mode"_a = nb::none();
  def(module, "div", &divided<TensorOrNumber>, quotient, "a"_a, "b"_a, nb::kw_only(),
      rounding_mode);
  def(tensor, "div", &divided<Tensor>, quotient, "other"_a, nb::kw_only(), rounding_mode);

  const char* const limits = "Limits the elements from below, from above, or both.";
  both("clamp", &clamp, limits, "min"_a = nb::none(), "max"_a = nb::none());
  both("clamp", &clamp, limits, "low"_a = nb::none(), "high"_a = nb::none());
  both("clamp_min", &clamp_min, "Limits the elements from below.", "min"_a);
  both("clamp_max", &clamp_max, "Limits the elements from above.", "max"_a);
}

void BasicOperations::bind_reductions() {
  const auto axis = "axis"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  const auto dtype = "dtype"_a = nb::none();
  both("sum", &sum, "The sum over some axes, or all. Integers and bool give int64.", axis, keepdims,
       dtype);
  both("prod", &prod, "The product over some axes, or all. Integers and bool give int64.", axis,
       keepdims, dtype);
  both("mean", &mean, "The mean over some axes, or all. Integers give float32.", axis, keepdims,
       dtype);
  both("any", &any, "Whether any element is other than zero.", axis, keepdims);
  both("all", &all, "Whether every element is other than zero.", axis, keepdims);
  both("max", &max, "The greatest over some axes, or all. NaN wins.", axis, keepdims);
  both("min", &min, "The least over some axes, or all. NaN wins.", axis, keepdims);
  both("argmax", &argmax, "The int32 position of the first maximum or NaN.", axis, keepdims);
  both("argmin", &argmin, "The int32 position of the first minimum or NaN.", axis, keepdims);
}

void BasicOperations::bind_products() {
  const auto precision = "precision"_a = nb::none();
  def(module, "matmul", &matmul, "[..., m, k] by [..., k, n], whose leading axes broadcast.", "a"_a,
      "b"_a, precision);
  def(module, "linear", &linear, "x [..., in] by weight [out, in] transposed, plus bias [out].",
      "x"_a, "weight"_a, "bias"_a = nb::none(), precision);
  def(module, "gemm", &gemm, "Writes alpha * a @ b + beta * c into c. With beta 0, c is not read.",
      "a"_a, "b"_a, "c"_a, "alpha"_a = 1, "beta"_a = 0, precision);
}

void BasicOperations::bind_sampling() {
  def(
      module, "sample",
      [](const Tensor& logits, const Tensor& temperature, const Tensor& top_k, const Tensor& top_p,
         const Tensor& min_p, const Tensor& seed, const Tensor& counter) {
        return sample(logits, {temperature, top_k, top_p, min_p, seed, counter});
      },
      "Draws a token for each row of logits [rows, vocabulary], as int32 [rows].\n\n"
      "Each row has its own settings: temperature, top_p and min_p are float32 [rows], top_k and\n"
      "counter are int32 [rows], and seed is int32 [rows, 2]. A row gives -1 if it has a NaN, if\n"
      "its largest logit is not finite, or if one of its first four settings is negative or NaN.",
      "logits"_a, nb::kw_only(), "temperature"_a, "top_k"_a, "top_p"_a, "min_p"_a, "seed"_a,
      "counter"_a);
}

void BasicOperations::bind_networks() {
  const auto dtype = "dtype"_a = nb::none();
  both("softmax", &after_cast<softmax>, "exp(x) / sum(exp(x)) along an axis, of x cast to `dtype`.",
       "axis"_a = -1, dtype);
  both("log_softmax", &after_cast<log_softmax>, "The logarithm of softmax, without overflow.",
       "axis"_a = -1, dtype);
  def(module, "embedding", &embedding, "The rows of `table` that `ids` name.", "ids"_a, "table"_a,
      "padding_idx"_a = nb::none());
  def(module, "attention", &attend,
      "softmax(q @ k.mT * scale + mask) @ v over [batch, heads, length, dim], in linear memory.\n\n"
      "Keys may have fewer heads than queries. `mask` broadcasts, and is either bool, where True\n"
      "attends, or added to the scores. `causal` names the corner that the diagonal runs through,\n"
      "and may be True where the lengths are equal. `scale` is 1 / sqrt(dim) by default.\n"
      "`dropout` is the probability with which each weight is dropped.",
      "q"_a, "k"_a, "v"_a, "mask"_a = nb::none(), "causal"_a = nb::none(), "scale"_a = nb::none(),
      "dropout"_a = 0);
}

}  // namespace

void bind_operations(nb::module_& module, nb::class_<Tensor>& tensor) {
  BasicOperations operations{{module, tensor}};
  operations.bind_creation();
  operations.bind_elementwise();
  operations.bind_arithmetic();
  operations.bind_reductions();
  operations.bind_products();
  operations.bind_sampling();
  operations.bind_networks();
}

}  // namespace tenslet::python
