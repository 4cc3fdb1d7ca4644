// Rounding a float matrix to Q4_0 or Q8_0. Each step is one of llama.cpp's, in float32, so that the
// codes and scales are the same bits.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <string_view>
#include <utility>

#include <tenslet/ops.hpp>
#include <tenslet/quantized_weight.hpp>
#include <tenslet/settings.hpp>

#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/quantized.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using namespace ir::quantized;

/// A matrix is rounded in slabs of about this many weights, which bounds the temporaries.
constexpr std::int64_t slab_weights = 1 << 22;

// These three views of some tiles share their axes: [tiles, lower or upper rows, 8 rows, slices,
// 4 groups, 2 halves of a group, 16 columns].

Tensor weights_of(const Tensor& padded) {
  return padded.reshape({-1, 2, 8, padded.size(1) / slice_columns, 4, 2, 16});
}

/// With 4 bits, the lower and upper rows share their bytes.
Tensor codes_of(const Tensor& tiles, Layout layout) {
  return tiles.slice(2, 0, layout.scales_at())
      .reshape({tiles.size(0), tiles.size(1), layout.bits / 4, 2, 8, 4, 16})
      .permute({0, 2, 4, 1, 5, 3, 6});
}

Tensor scales_of(const Tensor& tiles, Layout layout) {
  runtime::View view = view_of(tiles.slice(2, layout.scales_at()));
  const std::int64_t pitch = layout.block_bytes() / 2;
  view.layout.dtype = float16;
  view.layout.shape = {tiles.size(0), 2, 8, tiles.size(1), 4, 1, 1};
  view.layout.strides = {tiles.size(1) * pitch, 1, 8, pitch, 2, 1, 1};
  return make_tensor(std::move(view));
}

/// A group's first weight of the largest magnitude becomes the code 0, which is -8 times its scale.
Tensor q4_scales(const Tensor& groups) {
  return gather(groups, 1, argmax(abs(groups), 1, true)) / -8;
}

Tensor q4_codes(const Tensor& scaled) {
  const Tensor codes = minimum(floor(scaled + 8.5F), 15);
  return codes.slice(1, 0, 1) + 16 * codes.slice(1, 1);
}

Tensor q8_scales(const Tensor& groups) { return max(abs(groups), 1, true) / 127; }

/// Halves round away from zero. Adding a half first would round the sum, and sometimes up.
Tensor q8_codes(const Tensor& scaled) {
  ops::MapBuilder map("quantize_weight");
  const ops::Term value = load(map, scaled);
  const ops::Term magnitude = value(ir::Op::abs);
  const ops::Term whole = magnitude(ir::Op::floor);
  const ops::Term rounded = whole + (2 * (magnitude - whole))(ir::Op::floor);
  const ops::Term code = 128 + select(less(value, value.constant(0)), -rounded, rounded);
  return map.evaluate(code.value, float32);
}

void round_into(const Tensor& tiles, const Tensor& padded, Layout layout) {
  const Tensor groups = padded.reshape({-1, group_columns});
  const Tensor scales = layout.bits == 4 ? q4_scales(groups) : q8_scales(groups);
  const Tensor inverses = where(scales == 0, 0, 1 / scales);
  const Tensor scaled = weights_of((groups * inverses).reshape(padded.shape()));
  codes_of(tiles, layout).copy_(layout.bits == 4 ? q4_codes(scaled) : q8_codes(scaled));
  const Tensor stored_scales = scales_of(tiles, layout);
  stored_scales.copy_(scales.reshape(stored_scales.shape()));
}

}  // namespace

WeightFormat parse_weight_format(std::string_view name) {
  const auto lower = [](char letter) { return std::tolower(static_cast<unsigned char>(letter)); };
  const auto* const found = std::ranges::find_if(weight_format_names, [&](std::string_view known) {
    return std::ranges::equal(name, known, {}, lower);
  });
  if (found == weight_format_names.end()) {
    fail("expected one of the weight formats {}, but got '{:.80}'",
         fmt::format("{}", fmt::join(weight_format_names, ", ")), name);
  }
  return static_cast<WeightFormat>(found - weight_format_names.begin());
}

QuantizedWeight quantize_weight(const Tensor& weight, WeightFormat format) {
  ops::require_float("quantize_weight", "the weight", weight.dtype());
  require(format == WeightFormat::q4_0 || format == WeightFormat::q8_0,
          "quantize_weight: expected the format q4_0 or q8_0, but got {}", to_string(format));
  require(weight.rank() == 2 && weight.size(1) % group_columns == 0,
          "quantize_weight: expected a matrix [out, in] with in a multiple of {}, but got {}",
          group_columns, weight.shape());
  const NoGradScope no_grad;
  const Layout layout = layout_of(format);
  const std::int64_t out = weight.size(0);
  const std::int64_t in = weight.size(1);
  const std::int64_t slices = ceil_div(in, slice_columns);
  const Tensor data =
      empty({ceil_div(out, tile_rows), slices, layout.block_bytes()}, uint8, weight.device());
  if (data.numel() == 0) return {data, out, in, format};

  const std::int64_t step = ceil_div(slab_weights, tile_rows * in);
  for (std::int64_t tile = 0; tile < data.size(0); tile += step) {
    const Tensor tiles = data.slice(0, tile, tile + step);
    const Tensor rows = weight.slice(0, tile * tile_rows, (tile + step) * tile_rows);
    const Tensor padded =
        zeros({tiles.size(0) * tile_rows, slices * slice_columns}, float32, weight.device());
    padded.slice(0, 0, rows.size(0)).slice(1, 0, in).copy_(rows);
    round_into(tiles, padded, layout);
  }
  return {data, out, in, format};
}

}  // namespace tenslet
