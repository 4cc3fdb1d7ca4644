// Making a quantized matrix some rows at a time, so that the host never holds it twice.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include <tenslet/quantized_weight.hpp>

namespace tenslet::models {

/// Joins what `make(first_row, rows)` gives on the CPU. Each slab but the last has a multiple of
/// `row_multiple` rows.
template <class Make>
QuantizedWeight from_slabs(const Shape& shape, std::int64_t row_multiple, const Make& make) {
  // Few enough that a slab stays in the cache between being read and being packed.
  constexpr std::int64_t slab_weights = 1 << 22;
  // The rows in an entry of a QuantizedWeight's data.
  constexpr std::int64_t tile_rows = 16;
  const std::int64_t out = shape[0];
  if (shape[1] == 0) return make(0, out);
  const std::int64_t unit = std::lcm(row_multiple, tile_rows);
  const std::int64_t step = unit * std::max<std::int64_t>(slab_weights / unit / shape[1], 1);
  QuantizedWeight first = make(0, std::min(step, out));
  if (out <= step) return first;

  Shape whole = first.data.shape();
  whole[0] = (out + tile_rows - 1) / tile_rows;
  const Tensor data = empty(whole, uint8, "cpu");
  for (std::int64_t row = 0; row < out; row += step) {
    data.slice(0, row / tile_rows, (row + step) / tile_rows)
        .copy_(row == 0 ? first.data : make(row, std::min(step, out - row)).data);
  }
  return {data, out, first.in, first.format};
}

}  // namespace tenslet::models
