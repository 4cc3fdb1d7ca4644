#include "problems.hpp"

#include <algorithm>
#include <optional>
#include <sstream>
#include <variant>

#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ir/quantized.hpp"

namespace tenslet::sweep {
namespace {

using ir::Op;
constexpr ir::Type f32 = ir::Type::f32;

struct Request {
  std::string text;
  Dims sizes;

  bool has(const std::string& flag) const {
    return (text + ":").find(":" + flag + ":") != std::string::npos;
  }
  DType dtype() const {
    return has("f32") || has("tf32") ? float32 : has("f16") ? float16 : bfloat16;
  }
  std::optional<WeightFormat> format() const {
    for (std::size_t at = 0; at < weight_format_names.size(); ++at) {
      if (has(std::string(weight_format_names[at]))) return static_cast<WeightFormat>(at);
    }
    return std::nullopt;
  }
  KernelPath path() const {
    return has("simt") ? KernelPath::simt : has("mma") ? KernelPath::mma : KernelPath::sm90;
  }
};

ir::Operand quantized_matrix(WeightFormat format, std::int64_t rows, std::int64_t columns) {
  using namespace ir::quantized;
  const Shape shape{ceil_div(rows, tile_rows), ceil_div(columns, slice_columns),
                    layout_of(format).block_bytes()};
  return {uint8, shape, contiguous_strides(shape)};
}

ir::Problem dequantize(const Request& request) {
  const Dims& sizes = request.sizes;
  require(sizes.size() == 2, "{}: expected two sizes", request.text);
  const WeightFormat format = request.format().value_or(WeightFormat::q4_0);
  return {ir::Dequantize{format},
          {quantized_matrix(format, sizes[0], sizes[1])},
          {{request.dtype(), sizes, contiguous_strides(sizes)}}};
}

ir::Problem gemm(const Request& request) {
  const Dims& sizes = request.sizes;
  require(sizes.size() == 3 || sizes.size() == 4, "{}: expected three or four sizes", request.text);
  const std::int64_t batch = sizes.size() == 4 ? sizes[0] : 1;
  const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool by_columns) {
    const std::int64_t pitch = round_up(by_columns ? rows : columns, 16);
    return ir::Operand{
        request.dtype(),
        {batch, rows, columns},
        by_columns ? Strides{columns * pitch, 1, pitch} : Strides{rows * pitch, pitch, 1}};
  };
  ir::Operand result = matrix(sizes[-3], sizes[-2], false);
  std::vector inputs{matrix(sizes[-3], sizes[-1], request.has("ta")),
                     matrix(sizes[-1], sizes[-2], !request.has("tb"))};

  if (request.has("fp8")) inputs[0].dtype = inputs[1].dtype = float8_e4m3;

  ir::Expr epilogue = ir::Expr::identity(f32);
  ir::Value& value = epilogue.results[0];
  const auto apply = [&](Op op, const ir::Operand& operand) {
    value = epilogue.apply(op, value, epilogue.input(static_cast<int>(inputs.size()) - 1, f32));
    inputs.push_back(operand);
  };
  if (request.has("scaled")) {
    for (const Strides& strides : {Strides{0, 1, 0}, Strides{0, 0, 1}}) {
      apply(Op::multiply, {float32, result.shape, strides});
    }
  }
  if (request.has("bias")) apply(Op::add, {result.dtype, result.shape, {0, 0, 1}});
  if (request.has("gelu")) value = epilogue.apply(Op::gelu_erf, value);
  if (request.has("residual")) apply(Op::add, result);
  if (request.has("tofp8")) result.dtype = float8_e4m3;
  if (const std::optional<WeightFormat> format = request.format()) {
    require(batch == 1, "{}: quantized weights have no batch", request.text);
    const auto drop_batch = [](ir::Operand& operand) {
      operand.shape.erase(0);
      operand.strides.erase(0);
    };
    std::ranges::for_each(inputs, drop_batch);
    drop_batch(result);
    inputs[1] = quantized_matrix(*format, sizes[-2], sizes[-1]);
    return {ir::QuantizedMatmul{epilogue, *format, request.path()}, inputs, {result}};
  }
  const Precision precision = request.has("tf32") ? Precision::tf32 : Precision::exact;
  return {ir::Matmul{epilogue, {precision, request.path()}}, inputs, {result}};
}

ir::Problem convolution(const Request& request) {
  const Dims& sizes = request.sizes;
  require(sizes.size() == 6 || sizes.size() == 7, "{}: expected six or seven sizes", request.text);
  const int groups = sizes.size() == 7 ? static_cast<int>(sizes[6]) : 1;
  const auto image = [&](std::int64_t batch, std::int64_t channels, std::int64_t side) {
    return ir::Operand{request.dtype(),
                       {batch, channels, side, side},
                       {side * side * channels, 1, side * channels, channels}};
  };
  const auto stride = static_cast<int>(sizes[5]);
  const auto padding = static_cast<int>(sizes[4] / 2);
  ir::Operand x = image(sizes[0], sizes[1], sizes[3]);
  if (request.has("nchw")) x.strides = contiguous_strides(x.shape);
  const ir::Operand weights = image(sizes[2], sizes[1] / groups, sizes[4]);
  const ir::Operand result = image(sizes[0], sizes[2], (sizes[3] - 1) / stride + 1);
  const ir::Filtering filtering{.window = {{stride, stride}, {padding, padding}},
                                .groups = groups,
                                .settings = {.path = request.path()}};
  if (request.has("dx")) return {ir::ConvInputGradient{filtering}, {result, weights}, {x}};
  if (request.has("dw")) return {ir::ConvWeightGradient{filtering}, {result, x}, {weights}};
  return {ir::Conv{filtering}, {x, weights}, {result}};
}

ir::Problem attention(const Request& request) {
  const Dims& sizes = request.sizes;
  require(sizes.size() == 4, "{}: expected four sizes", request.text);
  const auto heads_inside_rows = [&](std::int64_t parts) {
    const std::int64_t pitch = parts * sizes[1] * sizes[3];
    return ir::Operand{request.dtype(), sizes, {sizes[2] * pitch, sizes[3], pitch, 1}};
  };
  std::vector inputs(3, request.has("packed")
                            ? heads_inside_rows(3)
                            : ir::Operand{request.dtype(), sizes, contiguous_strides(sizes)});
  if (request.has("mask")) {
    inputs.push_back({bool_,
                      {sizes[0], sizes[1], request.has("single") ? 1 : sizes[2], sizes[2]},
                      {sizes[2], 0, 0, 1}});
  }
  const ir::Attention forward{.causal = request.has("causal"), .path = request.path()};
  ir::Operand result = heads_inside_rows(1);
  if (request.has("single")) inputs[0].shape[2] = result.shape[2] = 1;
  if (!request.has("gradient")) return {forward, inputs, {result}};

  const Shape pairs{sizes[0], sizes[1], sizes[2], 2};
  const std::vector gradients(3, inputs[0]);
  inputs.insert(inputs.begin(), {result, result, {float32, pairs, contiguous_strides(pairs)}});
  return {ir::AttentionGradient{forward}, inputs, gradients};
}

}  // namespace

ir::Problem parse_problem(const std::string& text) {
  Request request{.text = text};
  std::istringstream stream(text.substr(text.find(':') + 1));
  for (std::int64_t size = 0; stream >> size && size > 0;) {
    request.sizes.push_back(size);
    if (stream.get() != 'x') break;
  }
  if (text.starts_with("gemm:")) return gemm(request);
  if (text.starts_with("conv:")) return convolution(request);
  if (text.starts_with("dequantize:")) return dequantize(request);
  require(text.starts_with("attention:"),
          "expected gemm:, dequantize:, conv: or attention:, but got {}", text);
  return attention(request);
}

ir::Problem filling(const ir::Operand& operand, int seed) {
  ir::Expr body;
  if (operand.dtype != bool_) {
    const ir::Value key = body.constant(seed);
    const ir::Value uniform =
        body.emit({.op = Op::random, .type = f32, .arguments = {key, key, key}});
    const ir::Value centred = body.apply(Op::subtract, uniform, body.constant(0.5F));
    body.results = {body.apply(Op::multiply, centred, body.scalar(0, f32))};
  } else {
    body.results = {body.constant(1)};
  }
  const DType dtype = operand.dtype == uint8 ? float16 : operand.dtype;
  const std::int64_t count = operand.extent_bytes() / static_cast<std::int64_t>(size_of(dtype));
  return {ir::Map{body}, {}, {{dtype, {count}, {1}}}};
}

float weight_over_scale(const ir::Problem& problem) {
  using ir::quantized::Scaling;
  const auto* product = std::get_if<ir::QuantizedMatmul>(&problem.primitive);
  if (product == nullptr) return 1;
  const auto [bits, scaling] = ir::quantized::layout_of(product->format);
  if (scaling == Scaling::zero_point) return 256;
  const bool has_one_level = scaling == Scaling::symmetric || scaling == Scaling::offset;
  return static_cast<float>((has_one_level ? 1 : 128) << bits);
}

ir::Problem largest_difference(const ir::Operand& operand) {
  ir::Expr prologue;
  const ir::Value first = prologue.input(0, f32);
  prologue.results = {
      prologue.apply(Op::abs, prologue.apply(Op::subtract, first, prologue.input(1, f32)))};
  return {ir::Reduce{ir::Reduce::Kind::max, operand.rank(), prologue}, {operand, operand}, {{}}};
}

}  // namespace tenslet::sweep
