// The register-blocked microkernels of matrix products.
#if defined(TENSLET_CPU_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_PRODUCTS_INL
#undef TENSLET_CPU_PRODUCTS_INL
#else
#define TENSLET_CPU_PRODUCTS_INL
#endif

#include <array>
#include <utility>

#include "backends/cpu/simd/prefetcher.hpp"
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

/// How far ahead, in floats, a panel is fetched from the L2 cache: some 100 cycles.
constexpr std::int64_t panel_lookahead = 8 * tile_columns;

/// One tile of c. Each step along the depth loads a row of b's panel, and broadcasts an element
/// from each row of a. `Streams` is for operands that are not in the L1 cache.
template <int Rows, int Vectors, bool Streams = false>
void multiply_tile(const Product& product, std::int64_t segment_depth, const float* a,
                   const float* b, float* c, Prefetcher& prefetcher) {
  const std::int64_t row_stride = product.a_row_stride;
  const std::int64_t depth_stride = product.a_depth_stride;
  Floats sums[Rows][Vectors];
#pragma GCC unroll 32
  for (int at = 0; at < Rows * Vectors; ++at) sums[at / Vectors][at % Vectors] = hn::Zero(f32);

  const auto step = [&]() TENSLET_LANES {
    Floats b_row[Vectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      b_row[vector] = read(f32, b + vector * lanes);
      if (Streams && vector * lanes % max_lanes == 0) {
        __builtin_prefetch(b + vector * lanes + panel_lookahead);
      }
    }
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

  const float* const origin = a;
  for (const std::int64_t offset : product.a_segments) {
    a = origin + offset;
    const float* const end = b + segment_depth * tile_columns;
    if constexpr (Streams) {
      constexpr std::int64_t steps_per_line = 2;
      for (std::int64_t room = segment_depth / steps_per_line; room > 0;) {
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
  }

  store_sums(sums, product.accumulate, c, product.c_pitch);
}

template <std::size_t... Shapes>
constexpr auto tile_functions(std::index_sequence<Shapes...>) {
  return std::array{multiply_tile<Shapes / tile_vectors + 1, Shapes % tile_vectors + 1>...};
}

template <std::size_t... Vectors>
constexpr auto streaming_functions(std::index_sequence<Vectors...>) {
  return std::array{multiply_tile<tile_rows, Vectors + 1, true>...};
}

inline void multiply(const Product& product) {
  static constexpr auto streaming_tiles =
      streaming_functions(std::make_index_sequence<tile_vectors>());
  static constexpr auto tiles =
      tile_functions(std::make_index_sequence<std::size_t{tile_rows} * tile_vectors>());
  Prefetcher prefetcher(product.ahead);
  const std::int64_t segment_depth = product.depth / std::ssize(product.a_segments);
  for (std::int64_t column = 0; column < product.columns; column += tile_columns) {
    const std::int64_t last_vector = (std::min(tile_columns, product.columns - column) - 1) / lanes;
    for (std::int64_t row = 0; row < product.rows; row += tile_rows) {
      const std::int64_t last_row = std::min<std::int64_t>(tile_rows, product.rows - row) - 1;
      // Tiles that lack rows are too few to be worth a second version.
      const bool streams = !product.ahead.empty() && last_row + 1 == tile_rows;
      (streams ? streaming_tiles[last_vector] : tiles[last_row * tile_vectors + last_vector])(
          product, segment_depth, product.a + row * product.a_row_stride,
          product.b + column * product.depth, product.c + row * product.c_pitch + column,
          prefetcher);
    }
  }
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
