// The operations of activations.hpp.
#include "operations.hpp"

namespace tenslet::python {
namespace {

void bind_smooth(nb::module_& module) {
  def(module, "softplus", &softplus, "log(1 + exp(beta * x)) / beta, and x above the threshold.",
      "x"_a, "beta"_a = 1, "threshold"_a = 20);
  def(module, "logsigmoid", &logsigmoid, "log(sigmoid(x)), without underflow.", "x"_a);
  def(module, "mish", &mish, "x * tanh(softplus(x)).", "x"_a);
  def(module, "softsign", &softsign, "x / (1 + abs(x)).", "x"_a);
  def(module, "tanhshrink", &tanhshrink, "x - tanh(x).", "x"_a);
  def(module, "elu", &elu, "x where it is positive, else alpha * (exp(x) - 1).", "x"_a,
      "alpha"_a = 1);
  def(module, "selu", &selu, "1.0507 * elu(x, 1.6733).", "x"_a);
  def(module, "celu", &celu, "x where it is positive, else alpha * (exp(x / alpha) - 1).", "x"_a,
      "alpha"_a = 1);
}

void bind_piecewise(const Operations& operations) {
  nb::module_& module = operations.module;
  def(module, "leaky_relu", &leaky_relu, "x where it is positive, else negative_slope * x.", "x"_a,
      "negative_slope"_a = 0.01);
  operations.both("prelu", &prelu, "leaky_relu with a learned slope, or one for each channel.",
                  "weight"_a);
  def(module, "hardtanh", &hardtanh, "x limited to [min_val, max_val].", "x"_a, "min_val"_a = -1,
      "max_val"_a = 1);
  def(module, "relu6", &relu6, "x limited to [0, 6].", "x"_a);
  def(module, "hardsigmoid", &hardsigmoid, "relu6(x + 3) / 6.", "x"_a);
  def(module, "hardswish", &hardswish, "x * hardsigmoid(x).", "x"_a);
  def(module, "threshold", &threshold, "x where it is above `threshold`, else `value`.", "x"_a,
      "threshold"_a, "value"_a);
  operations.both("hardshrink", &hardshrink, "Zero where abs(x) is at most `lambd`, else x.",
                  "lambd"_a = 0.5);
  def(module, "softshrink", &softshrink, "x moved towards zero by `lambd`, but not past it.", "x"_a,
      "lambd"_a = 0.5);
}

Tensor softmin_as(const Tensor& x, int axis, std::optional<DType> dtype) {
  return softmin(dtype ? x.to(*dtype) : x, axis);
}

}  // namespace

void bind_activations(nb::module_& module, nb::class_<Tensor>& tensor) {
  bind_smooth(module);
  bind_piecewise({module, tensor});
  def(module, "glu", &glu, "a * sigmoid(b), for the halves a and b of x along an axis.", "x"_a,
      "axis"_a = -1);
  def(module, "softmin", &softmin_as, "softmax(-x). x is first cast to `dtype`, if one is given.",
      "x"_a, "axis"_a = -1, nb::kw_only(), "dtype"_a = nb::none());
}

}  // namespace tenslet::python
