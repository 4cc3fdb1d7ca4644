// Arithmetic, comparisons, activations and casts.
#include <cmath>

#include <tenslet/activations.hpp>
#include <tenslet/math.hpp>
#include <tenslet/numerics.hpp>
#include <tenslet/shorthands.hpp>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

using Binary = Tensor (*)(const TensorOrNumber&, const TensorOrNumber&);

template <Tensor (*function)(const Tensor&)>
Operator unary(std::string_view name) {
  return {name, "d", "", [](const Call& call) { return function(call[0]); }, Kind::elementwise, 1};
}

template <Binary function>
Tensor of_two(const Call& call) {
  const auto [a, b] = call.operands(0, 1);
  return function(a, b);
}

template <Binary function>
Operator binary(std::string_view name) {
  return {name, "dd", "", of_two<function>, Kind::elementwise};
}

template <Binary function>
Tensor of_all(const Call& call) {
  if (call.has(1) && !call.has(2)) return of_two<function>(call);
  Tensor result;
  for (const Tensor& x : call.tensors()) result = result.defined() ? function(result, x) : x;
  return result;
}

Operator row(std::string_view name, std::string_view inputs, std::string_view attributes,
             Tensor (*function)(const Call&)) {
  return {name, inputs, attributes, function, Kind::elementwise};
}

Tensor plus(const TensorOrNumber& a, const TensorOrNumber& b) { return a + b; }
Tensor minus(const TensorOrNumber& a, const TensorOrNumber& b) { return a - b; }

Tensor divide(const Call& call) {
  const auto [a, b] = call.operands(0, 1);
  return is_integer(call.value(0).dtype) ? div(a, b, RoundingMode::trunc) : a / b;
}

Tensor power(const Call& call) {
  if (call.known_scalar(1) == 2.0) return square(call[0]);
  const Tensor result = of_two<pow>(call);
  return is_float(call.value(0).dtype) ? result : result.to(call[0].dtype());
}

Tensor modulo(const Call& call) {
  return call.flag("fmod") ? of_two<fmod>(call) : of_two<remainder>(call);
}

Tensor clip(const Call& call) {
  Tensor x = call[0];
  if (call.has(1)) x = maximum(x, call.operands(0, 1).second);
  if (call.has(2)) x = minimum(x, call.operands(0, 2).second);
  return x;
}

Tensor choose(const Call& call) {
  const auto [a, b] = call.operands(1, 2);
  return where(call[0], a, b);
}

Tensor is_infinite(const Call& call) {
  const Tensor x = call[0];
  return (isposinf(x) & call.flag("detect_positive", true)) |
         (isneginf(x) & call.flag("detect_negative", true));
}

Tensor shift(const Call& call) {
  return call.text("direction") == "LEFT" ? call[0] << call[1] : call[0] >> call[1];
}

/// Tenslet saturates on the way to a narrow integer, where ONNX wraps.
Tensor cast(const Tensor& x, DType dtype) {
  const bool wraps = is_real(x.dtype()) && is_integer(dtype) && size_of(dtype) < 4;
  return (wraps ? x.to(int32) : x).to(dtype);
}

/// Casts one copy of what is broadcast.
Tensor cast_to(const Call& call, DType dtype) {
  const Tensor x = call[0];
  const bool stays = x.dtype() == dtype || (is_float(x.dtype()) && call.flag("keeps_floats"));
  return stays ? x : cast(compact(x), dtype).expand(x.shape());
}

Tensor gelu_as_asked(const Call& call) {
  return gelu(call[0], call.text("approximate") == "tanh" ? Approximate::tanh : Approximate::none);
}

Tensor swish(const Tensor& x, double alpha) {
  return alpha == 1 ? silu(x) : x * sigmoid(alpha * x);
}

Tensor biased(const Call& call) { return call.has(1) ? call[0] + call[1] : call[0]; }

Tensor shrink(const Call& call) {
  const Tensor x = call[0];
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  return where(x < -limit, x + bias, where(x > limit, x - bias, 0)).to(x.dtype());
}

Tensors drop_out(const Call& call) {
  const Tensor x = call[0];
  const double ratio = call.has(1) ? call.real(1) : 0.5;
  if (!call.has(2) || call.integer(2) == 0 || ratio == 0) {
    return {x, call.wants(1) ? ones(x.shape(), bool_, call.device()) : Tensor()};
  }
  if (call.has("seed")) fail<UnsupportedError>("its seed is not supported; use manual_seed");
  const Tensor is_kept = rand(x.shape(), float32, call.device()) >= ratio;
  return {where(is_kept, x / (1 - ratio), 0), is_kept};
}

/// Takes the shape and the dtype from its input, if it has one.
Tensor draw(const Call& call, bool is_normal) {
  const Shape shape = call.has(0) ? call.value(0).shape : Shape(call.ints("shape"));
  const DType dtype = call.dtype("dtype", call.has(0) ? call.value(0).dtype : float32);
  const double low = call.real("low", 0);
  const Tensor x =
      is_normal
          ? randn(shape, float32, call.device()) * call.real("scale", 1) + call.real("mean", 0)
          : rand(shape, float32, call.device()) * (call.real("high", 1) - low) + low;
  return x.to(dtype);
}

Tensor draw_normal(const Call& call) { return draw(call, true); }
Tensor draw_uniform(const Call& call) { return draw(call, false); }

}  // namespace

Tensor activate(std::string_view name, const Tensor& x, const std::vector<float>& parameters) {
  if (name == "Clip") return clamp(x, parameters.at(0), parameters.at(1));
  if (name == "HardSigmoid") return clamp(x * parameters.at(0) + parameters.at(1), 0, 1);
  if (name == "LeakyRelu") return leaky_relu(x, parameters.at(0));
  if (name == "Relu") return relu(x);
  if (name == "Sigmoid") return sigmoid(x);
  return name == "Tanh" ? tanh(x) : x;
}

Operators elementwise_operators() {
  using C = const Call&;
  return {
      unary<abs>("Abs"),
      unary<acos>("Acos"),
      unary<acosh>("Acosh"),
      unary<asin>("Asin"),
      unary<asinh>("Asinh"),
      unary<atan>("Atan"),
      unary<atanh>("Atanh"),
      unary<bitwise_not>("BitwiseNot"),
      unary<ceil>("Ceil"),
      unary<cos>("Cos"),
      unary<cosh>("Cosh"),
      unary<erf>("Erf"),
      unary<exp>("Exp"),
      unary<expm1>("Expm1"),
      unary<floor>("Floor"),
      unary<hardswish>("HardSwish"),
      unary<isnan>("IsNaN"),
      unary<log>("Log"),
      unary<log1p>("Log1p"),
      unary<mish>("Mish"),
      unary<neg>("Neg"),
      unary<logical_not>("Not"),
      unary<reciprocal>("Reciprocal"),
      unary<relu>("Relu"),
      unary<round>("Round"),
      unary<sigmoid>("Sigmoid"),
      unary<sign>("Sign"),
      unary<sin>("Sin"),
      unary<sinh>("Sinh"),
      unary<softsign>("Softsign"),
      unary<sqrt>("Sqrt"),
      unary<tan>("Tan"),
      unary<tanh>("Tanh"),

      binary<plus>("Add"),
      binary<bitwise_and>("And"),
      binary<bitwise_and>("BitwiseAnd"),
      binary<bitwise_or>("BitwiseOr"),
      binary<bitwise_xor>("BitwiseXor"),
      binary<eq>("Equal"),
      binary<gt>("Greater"),
      binary<ge>("GreaterOrEqual"),
      binary<lt>("Less"),
      binary<le>("LessOrEqual"),
      binary<mul>("Mul"),
      binary<bitwise_or>("Or"),
      binary<minus>("Sub"),
      binary<bitwise_xor>("Xor"),

      row("BitShift", "dd", "direction=LEFT|RIGHT", shift),
      row("Clip", "ddd", "", clip),
      row("Div", "dd", "", divide),
      row("IsInf", "d", "detect_negative detect_positive", is_infinite),
      row("Max", "*", "", of_all<maximum>),
      row("Mean", "*", "", [](C call) { return of_all<plus>(call) / call.tensors().size(); }),
      row("Min", "*", "", of_all<minimum>),
      row("Mod", "dd", "fmod", modulo),
      row("Pow", "dd", "", power),
      row("Sum", "*", "", of_all<plus>),
      row("Where", "ddd", "", choose),

      row("Celu", "d", "alpha", [](C call) { return celu(call[0], call.real("alpha", 1)); }),
      row("Elu", "d", "alpha", [](C call) { return elu(call[0], call.real("alpha", 1)); }),
      row("GeGLU", "dd", "approximate=none|tanh",
          [](C call) { return gelu_as_asked(call) * call[1]; }),
      row("Gelu", "d", "approximate=none|tanh", gelu_as_asked),
      row("HardSigmoid", "d", "alpha beta",
          [](C call) {
            return clamp(call[0] * call.real("alpha", 0.2) + call.real("beta", 0.5), 0, 1);
          }),
      row("LeakyRelu", "d", "alpha",
          [](C call) { return leaky_relu(call[0], call.real("alpha", 0.01)); }),
      row("PRelu", "dd", "", [](C call) { return where(call[0] < 0, call[0] * call[1], call[0]); }),
      row("Selu", "d", "alpha gamma",
          [](C call) {
            return call.real("gamma", 1.05070102) * elu(call[0], call.real("alpha", 1.67326319));
          }),
      row("Shrink", "d", "bias lambd", shrink),
      row("Softplus", "d", "", [](C call) { return softplus(call[0]); }),
      row("SwiGLU", "dd", "alpha",
          [](C call) { return swish(call[0], call.real("alpha", 1)) * call[1]; }),
      row("Swish", "d", "alpha", [](C call) { return swish(call[0], call.real("alpha", 1)); }),
      row("ThresholdedRelu", "d", "alpha",
          [](C call) { return threshold(call[0], call.real("alpha", 1), 0); }),
      row("com.microsoft.BiasGelu", "dd", "", [](C call) { return gelu(biased(call)); }),
      row("com.microsoft.FastGelu", "dd", "",
          [](C call) { return gelu(biased(call), Approximate::tanh); }),
      row("com.microsoft.Gelu", "d", "", gelu_as_asked),
      row("com.microsoft.QuickGelu", "d", "alpha",
          [](C call) { return swish(call[0], call.real("alpha", 1.702)); }),

      // Only a cast to FP8 reads `saturate`, and only one to float8e8m0 reads `round_mode`.
      {"Cast", "d", "round_mode saturate=1 to",
       [](C call) { return cast_to(call, call.dtype("to", float32)); }, Kind::movement},
      {"CastLike", "dt", "round_mode saturate=1",
       [](C call) { return cast_to(call, call.value(1).dtype); }, Kind::movement},

      {"Dropout", "dhh", "ratio seed", drop_out, Kind::random},
      {"RandomNormal", "", "dtype mean scale shape", draw_normal, Kind::random},
      {"RandomNormalLike", "t", "dtype mean scale", draw_normal, Kind::random},
      {"RandomUniform", "", "dtype high low shape", draw_uniform, Kind::random},
      {"RandomUniformLike", "t", "dtype high low", draw_uniform, Kind::random},
  };
}

}  // namespace tenslet::onnx
