// Quantization, and the products of quantized tensors.
#include <algorithm>

#include <tenslet/indexing.hpp>
#include <tenslet/quantized_weight.hpp>
#include <tenslet/shaping.hpp>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

/// A sum of this many products of two differences of bytes is exact in float32.
constexpr std::int64_t exact_terms = 256;

/// A scale or a zero point, as float32 that broadcasts to x: one in all, for each slice along the
/// axis, or for each block of such slices.
Tensor spread(const Call& call, int input) {
  const Tensor given = call[input].to(float32);
  const Shape& shape = call.value(0).shape;
  const std::int64_t block = call.integer("block_size", 0);
  if (given.numel() == 1) return given.reshape({});
  const int axis = call.axis(1);
  if (block == 0) return along(given, axis, shape.size());
  return repeat_interleave(given, std::min(block, shape[axis]), axis).slice(axis, 0, shape[axis]);
}

/// The cast saturates.
Tensor to_codes(const Tensor& scaled, const TensorOrNumber& zero_point, DType dtype) {
  return ((is_fp8(dtype) ? scaled : round(scaled)) + zero_point).to(dtype);
}

Tensor quantize_linear(const Call& call) {
  const DType dtype = call.has(2) ? call.value(2).dtype : call.dtype("output_dtype", uint8);
  const DType precision =
      call.dtype("precision", is_float(call.value(1).dtype) ? call.value(1).dtype : float32);
  const Tensor scaled = (call[0].to(float32) / spread(call, 1)).to(precision).to(float32);
  return call.has(2) ? to_codes(scaled, spread(call, 2), dtype) : to_codes(scaled, 0, dtype);
}

Tensor dequantize_linear(const Call& call) {
  const Tensor codes = call[0].to(float32);
  const Tensor y = (call.has(2) ? codes - spread(call, 2) : codes) * spread(call, 1);
  return y.to(call.dtype("output_dtype", call.value(1).dtype));
}

/// The codes, their scale and their zero point, all as float32.
Tensors quantize_dynamically(const Tensor& given) {
  const Tensor x = given.to(float32);
  const Tensor least = minimum(min(x), 0);
  const Tensor span = maximum(max(x), 0) - least;
  const Tensor scale = where(span == 0, 1, span / 255);
  const Tensor zero_point = round(clamp(-least / scale, 0, 255));
  return {clamp(round(x / scale) + zero_point, 0, 255), scale, zero_point};
}

Tensors dynamic_quantize_linear(const Call& call) {
  const Tensors parts = quantize_dynamically(call[0]);
  const DType dtype = call.flag("keeps_floats") ? float32 : uint8;
  return {parts[0].to(dtype), parts[1], parts[2].to(dtype)};
}

/// A vector belongs to `axis`. Anything else broadcasts as it is.
Tensor per_slice(const Tensor& given, int axis, int rank) {
  const Tensor x = given.to(float32);
  if (x.numel() == 1) return x.reshape({});
  return x.rank() == 1 ? along(x, axis, rank) : x;
}

/// The codes less their zero point, if they have one, as float32.
Tensor centred(const Call& call, int codes, int zero_point, int axis) {
  const Tensor x = call[codes].to(float32);
  return call.has(zero_point) ? x - per_slice(call[zero_point], axis, x.rank()) : x;
}

/// A difference of bytes has 9 bits, so TF32 holds it exactly, and tensor cores may be used.
Tensor code_product(const Tensor& a, const Tensor& b) { return matmul(a, b, Precision::tf32); }

Tensor exact_product(const Tensor& a, const Tensor& b) {
  Tensor total;
  for (std::int64_t first = 0; first < std::max<std::int64_t>(a.size(-1), 1);
       first += exact_terms) {
    const Tensor part = code_product(a.slice(-1, first, first + exact_terms),
                                     b.slice(b.rank() > 1 ? -2 : 0, first, first + exact_terms));
    total = first == 0 ? part.to(int32) : total + part.to(int32);
  }
  return total;
}

Tensor integer_product(const Call& call) {
  return exact_product(centred(call, 0, 2, -2), centred(call, 1, 3, -1));
}

Tensor linear_product(const Call& call) {
  const Tensor sums = exact_product(centred(call, 0, 2, -2), centred(call, 3, 5, -1));
  const Tensor scale =
      per_slice(call[1], -2, 2) * per_slice(call[4], -1, 1) / per_slice(call[6], -2, 2);
  return to_codes(sums * scale, per_slice(call[7], -2, 2), call.value(7).dtype);
}

/// The result is rounded to a float, so its sum may be too.
Tensor integer_product_to_float(const Call& call) {
  Tensor y = code_product(centred(call, 0, 4, -2), centred(call, 1, 5, -1));
  if (!call.has(2)) return y;
  y = y * (per_slice(call[2], -2, 2) * per_slice(call[3], -1, 1));
  return (call.has(6) ? y + call[6] : y).to(call.value(2).dtype);
}

Tensor dynamic_product(const Call& call) {
  const Tensors a = quantize_dynamically(call[0]);
  const Tensor sums = code_product(a[0] - a[2], centred(call, 1, 3, -1));
  const Tensor y = sums * (a[1] * per_slice(call[2], -1, 1));
  return call.has(4) ? y + call[4] : y;
}

Tensor integer_convolution(const Call& call) {
  return round(convolve(call, centred(call, 0, 2, 1), centred(call, 1, 3, 0), {})).to(int32);
}

Tensor linear_convolution(const Call& call) {
  const OptionalTensor bias = call.has(8) ? OptionalTensor(call[8].to(float32)) : std::nullopt;
  const Tensor sums = round(convolve(call, centred(call, 0, 2, 1), centred(call, 3, 5, 0), bias));
  const auto value = [&](int input) { return per_slice(call[input], 1, sums.rank()); };
  return to_codes(sums * (value(1) * value(4) / value(6)), value(7), call.value(7).dtype);
}

/// ONNX Runtime's operators take a tensor as three inputs: its codes, a scale and a zero point.
Tensor dequantized(const Call& call, int codes, int axis = -1) {
  return centred(call, codes, codes + 2, axis) *
         per_slice(call[codes + 1], axis, call[codes].rank());
}

/// By the two inputs from `scale` on, in the first input's dtype.
Tensor requantized(const Call& call, const Tensor& y, int scale) {
  const Tensor scaled = y / call[scale].reshape({});
  if (!call.has(scale + 1)) return to_codes(scaled, 0, call.value(0).dtype);
  return to_codes(scaled, per_slice(call[scale + 1], 0, 1), call.value(0).dtype);
}

Tensor general_linear_product(const Call& call) {
  const Tensor a = centred(call, 0, 2, 0);
  const Tensor b = centred(call, 3, 5, call.flag("transB") ? 0 : 1);
  const Tensor sums =
      exact_product(call.flag("transA") ? a.T() : a, call.flag("transB") ? b.T() : b);
  const Tensor y =
      (call.has(6) ? sums + call[6] : sums) * (call.real("alpha", 1) * call[1] * call[4]);
  return call.has(7) ? requantized(call, y, 7) : y;
}

Tensor linear_global_average(const Call& call) {
  return requantized(call, mean(dequantized(call, 0), axes_from(2, call[0].rank()), true), 3);
}

/// Bytes [rows, count] to the int32 fields that they hold, the lowest first.
Tensor unpack(const Tensor& bytes, std::int64_t bits) {
  const Tensor shifts = arange(0, 8, bits, int32, bytes.device());
  return flatten((bytes.to(int32).unsqueeze(-1) >> shifts) & ((1 << bits) - 1), 1);
}

Tensor block_product(const Call& call) {
  const BlockWeight blocks = unpack_blocks(call);
  const Tensor weight =
      (blocks.codes - blocks.zero_points.unsqueeze(2)) * blocks.scales.unsqueeze(2);
  const DType dtype = product_dtype(call[0], blocks.scales);
  return linear(call[0].to(dtype), flatten(weight, 1).slice(1, 0, call.count("K")).to(dtype),
                call.optional(5));
}

/// Unpacks only the rows that are asked for.
Tensor gather_blocks(const Call& call) {
  if (call[0].rank() != 2) fail<UnsupportedError>("its table must be a matrix");
  const std::int64_t bits = call.count("bits", 4);
  const std::int64_t block = call.count("block_size", 128);
  const auto rows = [&](int input) { return index(call[input], {flatten(call[1])}); };
  // A tensor of 4-bit integers is already unpacked, and its default zero point is zero.
  const bool is_packed = !call.flag(four_bit_attribute);
  const auto fields = [&](int input) {
    return is_packed ? unpack(rows(input), bits) : rows(input).to(int32);
  };
  const Tensor codes = fields(0);
  const Tensor blocks =
      div(arange(codes.size(1), int32, call.device()), block, RoundingMode::trunc);
  const Tensor centred_codes = call.has(3) ? codes - index_select(fields(3), 1, blocks)
                                           : codes - (is_packed ? 1 << (bits - 1) : 0);
  Shape shape = call[1].shape();
  shape.push_back(codes.size(1));
  return (centred_codes * index_select(rows(2), 1, blocks)).reshape(shape);
}

Tensor packed_product(const Call& call) {
  const QuantizedWeight weight{call[1], call.count("N"), call.count("K"), WeightFormat::uint4};
  return quantized_linear(call[0], weight, call.optional(2));
}

}  // namespace

Tensor dynamically_rounded(const Tensor& x) {
  const Tensors parts = quantize_dynamically(x);
  return (parts[0] - parts[2]) * parts[1];
}

BlockWeight unpack_blocks(const Call& call) {
  const std::int64_t rows = call.count("N");
  const std::int64_t bits = call.count("bits", 4);
  const Tensor codes =
      unflatten(unpack(call[1].reshape({rows, -1}), bits), 1, {-1, call.count("block_size")});
  const Tensor scales = call[2].reshape({rows, codes.size(1)});
  if (!call.has(3))
    return {codes, scales, full(scales.shape(), 1 << (bits - 1), int32, call.device())};
  const Tensor given = call[3].reshape({rows, -1});
  return {codes, scales,
          is_float(given.dtype()) ? given : unpack(given, bits).slice(1, 0, codes.size(1))};
}

Operators quantized_operators() {
  using C = const Call&;
  constexpr Kind as_given = Kind::movement;
  return {
      {"ConvInteger", "dsss", convolution_attributes, integer_convolution, as_given},
      {"DequantizeLinear", "dss", "axis block_size output_dtype", dequantize_linear, as_given},
      {"DynamicQuantizeLinear", "d", "", dynamic_quantize_linear, as_given},
      {"MatMulInteger", "ddss", "", integer_product, as_given},
      {"QLinearConv", "dssssssss", convolution_attributes, linear_convolution, as_given},
      {"QLinearMatMul", "dssdssss", "", linear_product, as_given},
      {"QuantizeLinear", "dss", "axis block_size output_dtype precision saturate=1",
       quantize_linear, as_given},
      {"com.microsoft.DequantizeLinear", "dss", "axis", dequantize_linear, as_given},
      {"com.microsoft.DynamicQuantizeMatMul", "dsssd", "", dynamic_product, as_given},
      {"com.microsoft.GatherBlockQuantized", "sdss",
       "bits=4|8 block_size gather_axis=0 quantize_axis=1|-1", gather_blocks, as_given},
      {"com.microsoft.MatMulIntegerToFloat", "ddssssd", "", integer_product_to_float, as_given},
      // `accuracy_level` is the least precision that is allowed, so any more follows it.
      {"com.microsoft.MatMulNBits", "dsss-d", "K N accuracy_level bits=2|4|8 block_size",
       block_product, as_given},
      {"com.microsoft.QGemm", "dssssssss", "alpha transA transB", general_linear_product, as_given},
      {"com.microsoft.QLinearAdd", "dssdssss", "",
       [](C call) { return requantized(call, dequantized(call, 0) + dequantized(call, 3), 6); },
       as_given},
      {"com.microsoft.QLinearGlobalAveragePool", "dssss", "channels_last=0", linear_global_average,
       as_given},
      {"com.microsoft.QLinearMul", "dssdssss", "",
       [](C call) { return requantized(call, dequantized(call, 0) * dequantized(call, 3), 6); },
       as_given},
      {"com.microsoft.QLinearSigmoid", "dssss", "",
       [](C call) { return requantized(call, sigmoid(dequantized(call, 0)), 3); }, as_given},
      {"com.microsoft.QuantizeLinear", "dss", "axis", quantize_linear, as_given},
      {"tenslet.PackedMatMul", "dsd", "", packed_product, as_given},
  };
}

}  // namespace tenslet::onnx
