// FP8 with scales, and quantized weights. Python's Quantized and QuantizedWeight are named tuples,
// so that `compile` can take them apart, and tenslet/_quantize.py wraps the functions that make
// them.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "binding.hpp"

namespace tenslet::python {

template <>
struct Form<Quantized> {
  using Type = std::pair<Tensor, Tensor>;
  static Quantized take(const Type& given) { return {given.first, given.second}; }
};

template <>
struct Form<WeightFormat> {
  using Type = std::string;
  static WeightFormat take(const Type& given) { return parse_weight_format(given); }
};

template <>
struct Form<QuantizedWeight> {
  using Type = std::tuple<Tensor, std::int64_t, std::int64_t, std::string>;
  static QuantizedWeight take(const Type& given) {
    const auto& [data, out, in, format] = given;
    return {data, out, in, parse_weight_format(format)};
  }
};

namespace {

Form<QuantizedWeight>::Type fields_of(const QuantizedWeight& weight) {
  return {weight.data, weight.out, weight.in, std::string(to_string(weight.format))};
}

void bind_quantized_weights(nb::module_& module) {
  def(
      module, "_quantize_weight",
      [](const Tensor& weight, WeightFormat format) {
        return fields_of(quantize_weight(weight, format));
      },
      "weight"_a, "format"_a);
  def(
      module, "_from_gguf_blocks",
      [](const Tensor& blocks, WeightFormat format) {
        return fields_of(from_gguf_blocks(blocks, format));
      },
      "blocks"_a, "format"_a);
  def(
      module, "_pack_weight",
      [](const Tensor& codes, const Tensor& scales, const Tensor& zero_points) {
        return fields_of(pack_weight(codes, scales, zero_points));
      },
      "codes"_a, "scales"_a, "zero_points"_a);
  def(module, "to_gguf_blocks", &to_gguf_blocks,
      "A QuantizedWeight on the CPU as a GGUF file stores it: uint8 [out, bytes of a row].",
      "weight"_a);
  def(module, "dequantize_weight", &dequantize_weight,
      "The matrix [out, in] that a QuantizedWeight stands for, in a float dtype.", "weight"_a,
      "dtype"_a = float32);
  def(module, "quantized_embedding", &quantized_embedding,
      "The rows of a QuantizedWeight that `ids` name, in a float dtype.", "ids"_a, "weight"_a,
      "dtype"_a = float32);
  def(module, "quantized_linear", &quantized_linear,
      "x @ weight.T + bias, for a float x [..., in] and a QuantizedWeight [out, in].", "x"_a,
      "weight"_a, "bias"_a = nb::none());
}

}  // namespace

void bind_quantize(nb::module_& module) {
  bind_quantized_weights(module);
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
