// What reads quantized weights: unpacking, embedding, and the product with its gradient.
#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include <tenslet/ops.hpp>
#include <tenslet/quantized_weight.hpp>
#include <tenslet/settings.hpp>

#include "autograd/record.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/quantized.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using namespace ir::quantized;

/// Where a product has no kernel of its own, it unpacks about this much of the matrix at a time.
constexpr std::int64_t slab_bytes = std::int64_t{256} << 20;

/// Gives the same weight, with data that the kernels can take.
QuantizedWeight checked(std::string_view operation, QuantizedWeight weight) {
  const Tensor& data = weight.data;
  require(
      weight.out >= 0 && weight.in >= 0 && weight.in % group_columns == 0 &&
          data.dtype() == uint8 &&
          data.shape() == Shape{ceil_div(weight.out, tile_rows), ceil_div(weight.in, slice_columns),
                                layout_of(weight.format).block_bytes()},
      "{}: {} data of shape {} are not what quantize_weight makes of a matrix [{}, {}] in {}",
      operation, data.dtype(), data.shape(), weight.out, weight.in, to_string(weight.format));
  if (!data.is_contiguous() || view_of(data).layout.alignment < 16) {
    weight.data = empty(data.shape(), uint8, data.device()).copy_(data);
  }
  return weight;
}

Tensor unpack(const QuantizedWeight& weight, DType dtype) {
  Tensor matrix = empty({weight.out, weight.in}, dtype, weight.data.device());
  dispatch("dequantize_weight", ir::Dequantize{weight.format}, {&weight.data, 1}, {&matrix, 1});
  return matrix;
}

/// Calls `visit(matrix, first, last)` for slabs of equal size, which have the rows [first, last).
template <class Visit>
void for_each_slab(const QuantizedWeight& weight, DType dtype, const Visit& visit) {
  // Slabs of whole GEMM tiles leave none of them part empty.
  constexpr std::int64_t row_multiple = 256;
  const std::int64_t bytes = weight.out * weight.in * static_cast<std::int64_t>(size_of(dtype));
  const std::int64_t rows =
      round_up(ceil_div(weight.out, ceil_div(bytes, slab_bytes)), row_multiple);
  for (std::int64_t first = 0; first < weight.out; first += rows) {
    const std::int64_t last = std::min(first + rows, weight.out);
    const Tensor tiles = weight.data.slice(0, first / tile_rows, ceil_div(last, tile_rows));
    visit(unpack({tiles, last - first, weight.in, weight.format}, dtype), first, last);
  }
}

Tensor multiply(const Tensor& x, const QuantizedWeight& weight, const std::optional<Tensor>& bias) {
  constexpr std::string_view name = "quantized_linear";
  const NoGradScope no_grad;
  if (weight.data.numel() == 0) return linear(x, unpack(weight, x.dtype()), bias);
  Shape shape = x.shape();
  shape[-1] = weight.out;
  Tensor result = ops::empty_padded(shape, x.dtype(), x.device());
  if (result.numel() == 0) return result;

  const Tensor rows = result.reshape({-1, weight.out});
  std::vector inputs{x.reshape({-1, weight.in}), weight.data};
  ir::Expr epilogue = ir::Expr::identity(ir::Type::f32);
  if (bias) {
    const ir::Value addend = epilogue.input(1, ir::Type::f32);
    epilogue.results = {epilogue.apply(ir::Op::add, epilogue.results[0], addend)};
    inputs.push_back(bias->expand(rows.shape()));
  }
  const Settings settings = current_settings();
  const ir::QuantizedMatmul product{epilogue, weight.format, settings.path};
  if (try_dispatch(name, product, inputs, {&rows, 1})) return result;

  for_each_slab(weight, x.dtype(), [&](const Tensor& slab, std::int64_t first, std::int64_t last) {
    std::vector operands{inputs[0], slab.T()};
    if (bias) operands.push_back(inputs[2].slice(1, first, last));
    dispatch(name, ir::Matmul{epilogue, settings}, operands,
             std::array{rows.slice(1, first, last)});
  });
  return result;
}

/// The gradient times the matrix. Several slabs are summed in float32.
Tensor input_gradient(const Tensor& gradient, const QuantizedWeight& weight) {
  if (weight.data.numel() == 0) return matmul(gradient, unpack(weight, gradient.dtype()));
  Shape shape = gradient.shape();
  shape[-1] = weight.in;
  Tensor sum;
  for_each_slab(weight, gradient.dtype(),
                [&](const Tensor& slab, std::int64_t first, std::int64_t last) {
                  if (first == 0) {
                    sum = empty(shape, last == weight.out ? slab.dtype() : float32, slab.device());
                  }
                  gemm(gradient.slice(-1, first, last), slab, sum, 1, first == 0 ? 0 : 1);
                });
  return sum.to(gradient.dtype());
}

}  // namespace

Tensor dequantize_weight(const QuantizedWeight& weight, DType dtype) {
  ops::require_float("dequantize_weight", "the dtype", dtype);
  return unpack(checked("dequantize_weight", weight), dtype);
}

Tensor quantized_embedding(const Tensor& ids, const QuantizedWeight& weight, DType dtype) {
  constexpr std::string_view name = "quantized_embedding";
  const QuantizedWeight packed = checked(name, weight);
  ops::require_float(name, "the dtype", dtype);
  ops::require_same_device(name, ids, weight.data);
  ops::require_indices(name, ids, weight.out);
  require(ids.rank() < max_rank, "{}: ids may have at most {} axes, but are {}", name, max_rank - 1,
          ids.shape());
  constexpr std::int64_t most_rows = std::numeric_limits<std::int32_t>::max();
  require(weight.out <= most_rows, "{}: the table may have {} rows, but has {}", name, most_rows,
          weight.out);

  Shape shape = ids.shape();
  shape.push_back(weight.in);
  Tensor result = empty(shape, dtype, ids.device());
  if (result.numel() == 0) return result;
  dispatch(name, ir::Dequantize{weight.format}, std::array{packed.data, ids.reshape({-1})},
           std::array{result.reshape({-1, weight.in})},
           std::array{static_cast<ir::Word>(weight.out)});
  return result;
}

Tensor quantized_linear(const Tensor& x, const QuantizedWeight& weight,
                        const std::optional<Tensor>& bias) {
  constexpr std::string_view name = "quantized_linear";
  const QuantizedWeight packed = checked(name, weight);
  ops::require_float(name, "x", x.dtype());
  ops::require_same_device(name, x, weight.data);
  ops::require_linear(name, x, {weight.out, weight.in}, bias);

  Tensor result = multiply(x, packed, bias);
  if (!autograd::needs(x) && !autograd::needs(bias)) return result;
  // Only the quantized data are saved.
  autograd::record(
      name, result, {x, bias.value_or(Tensor())}, {packed.data},
      [out = weight.out, in = weight.in, format = weight.format](autograd::Backward& backward) {
        const Tensor& gradient = backward.gradient();
        if (backward.needs(1)) backward.add(1, gradient);
        if (!backward.needs(0)) return;
        backward.add(0, input_gradient(gradient, {backward.saved(0), out, in, format}));
      });
  return result;
}

}  // namespace tenslet
