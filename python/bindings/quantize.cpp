// FP8 with scales. Python's Quantized is a named tuple, so that `compile` can take it apart, and
// tenslet/_quantize.py wraps these functions.
#include <nanobind/stl/pair.h>

#include "binding.hpp"

namespace tenslet::python {

template <>
struct Form<Quantized> {
  using Type = std::pair<Tensor, Tensor>;
  static Quantized take(const Type& given) { return {given.first, given.second}; }
};

void bind_quantize(nb::module_& module) {
  def(
      module, "_quantize",
      [](const Tensor& x, DType dtype, const Axes& axis) {
        const Quantized result = quantize(x, dtype, axis);
        return std::pair(result.data, result.scale);
      },
      "x"_a, "dtype"_a, "axis"_a.none());
  def(
      module, "_quantize_with_scale",
      [](const Tensor& x, const Tensor& scale, DType dtype) {
        return quantize_with_scale(x, scale, dtype).data;
      },
      "x"_a, "scale"_a, "dtype"_a);
  def(module, "dequantize", &dequantize, "data * scale of a Quantized, in a float dtype.", "x"_a,
      "dtype"_a = float32);
  def(module, "scaled_matmul", &scaled_matmul,
      "The product of Quantized a [..., m, k] and b [..., k, n], in a float or FP8 dtype. No "
      "scale\n"
      "may vary along k.",
      "a"_a, "b"_a, "dtype"_a = float32);
  def(module, "scaled_linear", &scaled_linear,
      "x @ weight.T + bias, for Quantized x [..., in] and weight [out, in], and a float bias.",
      "x"_a, "weight"_a, "bias"_a = nb::none(), "dtype"_a = float32);
}

}  // namespace tenslet::python
