// The register-blocked cores of matrix products.
#if defined(TENSLET_CPU_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_PRODUCTS_INL
#undef TENSLET_CPU_PRODUCTS_INL
#else
#define TENSLET_CPU_PRODUCTS_INL
#endif

#include <array>
#include <utility>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

/// Walks through regions a cache line at a time. Prefetches issued in a burst would stall once the
/// line fill buffers ran out, so a product issues them one by one between its multiplications.
class Prefetcher {
 public:
  explicit Prefetcher(std::span<const Region> regions) : regions_(regions) {}

  /// The next run of lines, or an empty one when none is left.
  HWY_INLINE std::pair<std::uintptr_t, std::int64_t> take(std::int64_t most) {
    if (line_ >= end_) {
      if (regions_.empty()) return {};
      const Region& region = regions_.front();
      const auto start = reinterpret_cast<std::uintptr_t>(region.start + run_ * region.pitch);
      line_ = start & ~std::uintptr_t{line_bytes - 1};
      end_ = start + region.bytes;
      if (++run_ == region.runs) {
        run_ = 0;
        regions_ = regions_.subspan(1);
      }
    }
    const std::uintptr_t first = line_;
    const auto left = static_cast<std::int64_t>((end_ - first + line_bytes - 1) / line_bytes);
    const std::int64_t lines = std::min(most, left);
    line_ += lines * line_bytes;
    return {first, lines};
  }

 private:
  std::span<const Region> regions_;
  std::int64_t run_ = 0;
  std::uintptr_t line_ = 0;
  std::uintptr_t end_ = 0;
};

/// One tile of c. Each step along the depth loads a row of b's panel, and broadcasts an element
/// from each row of a.
template <int Rows, int Vectors>
void multiply_tile(const Product& product, const float* a, const float* b, float* c,
                   Prefetcher& prefetcher) {
  const std::int64_t row_stride = product.a_row_stride;
  const std::int64_t depth_stride = product.a_depth_stride;
  Floats sums[Rows][Vectors];
#pragma GCC unroll 32
  for (int at = 0; at < Rows * Vectors; ++at) sums[at / Vectors][at % Vectors] = hn::Zero(f32);

  const auto step = [&]() TENSLET_LANES {
    Floats b_row[Vectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) b_row[vector] = read(f32, b + vector * lanes);
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const Floats element = splat(a[row * row_stride]);
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] = hn::MulAdd(element, b_row[vector], sums[row][vector]);
      }
    }
    a += depth_stride;
    b += tile_columns;
  };

  const float* const end = b + product.depth * tile_columns;
  // Ragged tiles are too few to be worth the code.
  if constexpr (Rows == tile_rows) {
    constexpr std::int64_t steps_per_line = 2;
    for (std::int64_t room = product.depth / steps_per_line; room > 0;) {
      auto [line, lines] = prefetcher.take(room);
      if (lines == 0) break;
      for (room -= lines; lines > 0; --lines, line += line_bytes) {
        __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
        step();
        step();
      }
    }
  }
  while (b != end) step();

  const std::int64_t c_pitch = product.c_pitch;
  const bool accumulate = product.accumulate;
#pragma GCC unroll 32
  for (int at = 0; at < Rows * Vectors; ++at) {
    float* const to = c + at / Vectors * c_pitch + at % Vectors * lanes;
    const Floats sum = sums[at / Vectors][at % Vectors];
    write(accumulate ? sum + read(f32, to) : sum, to);
  }
}

template <std::size_t... Shapes>
constexpr auto tile_functions(std::index_sequence<Shapes...>) {
  return std::array{multiply_tile<Shapes / tile_vectors + 1, Shapes % tile_vectors + 1>...};
}

inline void multiply(const Product& product) {
  static constexpr auto tiles =
      tile_functions(std::make_index_sequence<std::size_t{tile_rows} * tile_vectors>());
  Prefetcher prefetcher(product.ahead);
  for (std::int64_t column = 0; column < product.columns; column += tile_columns) {
    const std::int64_t last_vector = (std::min(tile_columns, product.columns - column) - 1) / lanes;
    for (std::int64_t row = 0; row < product.rows; row += tile_rows) {
      const std::int64_t last_row = std::min<std::int64_t>(tile_rows, product.rows - row) - 1;
      tiles[last_row * tile_vectors + last_vector](
          product, product.a + row * product.a_row_stride, product.b + column * product.depth,
          product.c + row * product.c_pitch + column, prefetcher);
    }
  }
}

constexpr int dot_rows = has_32_registers ? 4 : 2;
constexpr int dot_columns = 4;

/// One tile of c, with vectors along the depth. A ragged tile repeats its last column.
template <int Rows>
void multiply_dots_tile(const DotProducts& product, std::int64_t first_row,
                        std::int64_t first_column) {
  const std::int64_t columns = std::min<std::int64_t>(dot_columns, product.columns - first_column);
  const float* const a = product.a + first_row * product.a_pitch;
  const std::int64_t a_pitch = product.a_pitch;
  const float* b[dot_columns];
  Floats sums[Rows * dot_columns];
#pragma GCC unroll 4
  for (std::int64_t column = 0; column < dot_columns; ++column) {
    b[column] = product.b + (first_column + std::min(column, columns - 1)) * product.b_pitch;
  }
#pragma GCC unroll 16
  for (Floats& sum : sums) sum = hn::Zero(f32);

  for_each_vector(product.depth, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    Floats a_part[Rows];
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) a_part[row] = read(f32, a + row * a_pitch + at, width);
#pragma GCC unroll 4
    for (int column = 0; column < dot_columns; ++column) {
      const Floats b_part = read(f32, b[column] + at, width);
#pragma GCC unroll 4
      for (int row = 0; row < Rows; ++row) {
        Floats& sum = sums[row * dot_columns + column];
        sum = hn::MulAdd(a_part[row], b_part, sum);
      }
    }
  });

  float dots[Rows * dot_columns];
#pragma GCC unroll 16
  for (int at = 0; at < Rows * dot_columns; ++at) dots[at] = sum_of_lanes(sums[at]);
  for (std::int64_t row = 0; row < Rows; ++row) {
    float* const c = product.c + (first_row + row) * product.c_pitch + first_column;
    for (std::int64_t column = 0; column < columns; ++column) {
      c[column] = dots[row * dot_columns + column] + (product.accumulate ? c[column] : 0);
    }
  }
}

template <std::size_t... Rows>
constexpr auto dot_functions(std::index_sequence<Rows...>) {
  return std::array{multiply_dots_tile<Rows + 1>...};
}

inline void multiply_dots(const DotProducts& product) {
  static constexpr auto tiles = dot_functions(std::make_index_sequence<dot_rows>());
  for (std::int64_t column = 0; column < product.columns; column += dot_columns) {
    for (std::int64_t row = 0; row < product.rows; row += dot_rows) {
      tiles[std::min<std::int64_t>(dot_rows, product.rows - row) - 1](product, row, column);
    }
  }
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
