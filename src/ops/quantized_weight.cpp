// Weights of 4 bits: packing, unpacking, and their product, with its gradient and its composite.
#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include <tenslet/ops.hpp>
#include <tenslet/quantized_weight.hpp>

#include "autograd/record.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/quantized.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using namespace ir::quantized;

constexpr std::int64_t code_bytes = layout_of(WeightFormat::q4_0).scales_at();
constexpr std::int64_t block_bytes = layout_of(WeightFormat::q4_0).block_bytes();
constexpr float zero_point = 8;

/// Packing and unpacking go through a matrix in slabs of about this many weights, which bounds
/// their temporaries.
constexpr std::int64_t slab_weights = 1 << 24;

Shape packed_shape(std::int64_t out, std::int64_t in) {
  return {ceil_div(out, tile_rows), ceil_div(in, slice_columns), block_bytes};
}

// These three views of some tiles share their axes: [tiles, lower or upper rows, 8 rows, slices,
// 4 groups, 2 halves of a group, 16 columns].

Tensor codes_of(const Tensor& data) {
  const Tensor codes = data.slice(2, 0, code_bytes).reshape({-1, data.size(1), 2, 8, 4, 16});
  return codes.permute({0, 3, 1, 4, 2, 5}).unsqueeze(1);
}

Tensor scales_of(const Tensor& data) {
  runtime::View view = view_of(data.slice(2, code_bytes));
  constexpr std::int64_t pitch = block_bytes / 2;
  view.layout.dtype = float16;
  view.layout.shape = {data.size(0), 2, 8, data.size(1), 4, 1, 1};
  view.layout.strides = {data.size(1) * pitch, 1, 8, pitch, 2, 1, 1};
  return make_tensor(std::move(view));
}

Tensor weights_of(const Tensor& padded) {
  return padded.reshape({-1, 2, 8, padded.size(1) / slice_columns, 4, 2, 16});
}

/// Calls `visit(tiles, first_row, last_row)` for each slab.
template <class Visit>
void for_each_slab(const QuantizedWeight& weight, const Visit& visit) {
  if (weight.data.numel() == 0) return;
  const std::int64_t step = ceil_div(slab_weights, tile_rows * weight.in);
  for (std::int64_t tile = 0; tile < weight.data.size(0); tile += step) {
    const Tensor tiles = weight.data.slice(0, tile, tile + step);
    visit(tiles, tile * tile_rows, (tile + tiles.size(0)) * tile_rows);
  }
}

void unpack(const Tensor& data, const Tensor& padded) {
  const Tensor bytes = codes_of(data).to(float16);
  for (const int half : {0, 1}) {
    ops::MapBuilder map("dequantize_weight");
    const ops::Term byte = load(map, bytes);
    const ops::Term upper = (0.0625F * byte)(ir::Op::floor);
    const ops::Term code = half == 1 ? upper : byte - 16 * upper;
    const ops::Term scale = load(map, scales_of(data).slice(1, half, half + 1));
    map.store(((-zero_point + code) * scale).value, weights_of(padded).slice(1, half, half + 1));
  }
}

/// x, or a copy if it is not contiguous or does not start on a boundary that wide loads take.
Tensor aligned(const Tensor& x) {
  if (x.is_contiguous() && view_of(x).layout.alignment == ir::max_alignment) return x;
  return empty(x.shape(), x.dtype(), x.device()).copy_(x);
}

/// Gives the same weight, with data that the views above and the kernels can take.
QuantizedWeight checked(std::string_view operation, QuantizedWeight weight) {
  const Tensor& data = weight.data;
  require(weight.out >= 0 && weight.in >= 0 && weight.in % group_columns == 0 &&
              data.dtype() == uint8 && data.shape() == packed_shape(weight.out, weight.in),
          "{}: {} data of shape {} are not what quantize_weight makes of a matrix [{}, {}]",
          operation, data.dtype(), data.shape(), weight.out, weight.in);
  weight.data = aligned(data);
  return weight;
}

/// Says whether the device has a kernel for it.
bool try_primitive(const Tensor& x, const QuantizedWeight& weight,
                   const std::optional<Tensor>& bias, const Tensor& result) {
  if (x.numel() == 0 || result.numel() == 0) return false;
  const std::array outputs{result.reshape({-1, weight.out})};
  std::vector inputs{aligned(x).reshape({-1, weight.in}), weight.data};
  ir::QuantizedMatmul primitive{.path = current_settings().path};
  if (bias) {
    ir::Expr& expr = primitive.epilogue;
    expr.results = {expr.apply(ir::Op::add, expr.results[0], expr.input(1, ir::Type::f32))};
    inputs.push_back(bias->expand(outputs[0].shape()));
  }
  return try_dispatch("quantized_linear", primitive, inputs, outputs);
}

Tensor multiply(const Tensor& x, const QuantizedWeight& weight, const std::optional<Tensor>& bias) {
  const NoGradScope no_grad;
  Shape shape = x.shape();
  shape[-1] = weight.out;
  Tensor result = empty(shape, x.dtype(), x.device());
  if (try_primitive(x, weight, bias, result)) return result;
  return linear(x, dequantize_weight(weight, x.dtype()), bias);
}

}  // namespace

Tensor dequantize_weight(const QuantizedWeight& weight, DType dtype) {
  ops::require_float("dequantize_weight", "the dtype", dtype);
  const QuantizedWeight packed = checked("dequantize_weight", weight);
  const Tensor& data = packed.data;
  const Tensor padded =
      empty({data.size(0) * tile_rows, data.size(1) * slice_columns}, dtype, data.device());
  for_each_slab(packed, [&](const Tensor& tiles, std::int64_t first, std::int64_t last) {
    unpack(tiles, padded.slice(0, first, last));
  });
  return padded.slice(0, 0, weight.out).slice(1, 0, weight.in);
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
  // Only the 4-bit data are saved.
  autograd::record(name, result, {x, bias.value_or(Tensor())}, {packed.data},
                   [out = weight.out, in = weight.in](autograd::Backward& backward) {
                     const Tensor& gradient = backward.gradient();
                     if (backward.needs(1)) backward.add(1, gradient);
                     if (!backward.needs(0)) return;
                     const QuantizedWeight saved{backward.saved(0), out, in};
                     backward.add(0, matmul(gradient, dequantize_weight(saved, gradient.dtype())));
                   });
  return result;
}

}  // namespace tenslet
