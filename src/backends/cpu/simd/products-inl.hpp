// The register-blocked microkernels of matrix products.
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

/// How far ahead, in floats, a panel is fetched from the L2 cache: some 100 cycles.
constexpr std::int64_t panel_lookahead = 8 * tile_columns;

/// One tile of c. Each step along the depth loads a row of b's panel, and broadcasts an element
/// from each row of a. `Streams` is for operands that are not in the L1 cache.
template <int Rows, int Vectors, bool Streams = false>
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

  const float* const end = b + product.depth * tile_columns;
  if constexpr (Streams) {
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
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row, c += c_pitch) {
    // Left to itself, GCC works out every address first, and spills them.
    asm("" : "+r"(c));
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      const Floats sum = sums[row][vector];
      write(accumulate ? sum + read(f32, c + vector * lanes) : sum, c + vector * lanes);
    }
  }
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
  for (std::int64_t column = 0; column < product.columns; column += tile_columns) {
    const std::int64_t last_vector = (std::min(tile_columns, product.columns - column) - 1) / lanes;
    for (std::int64_t row = 0; row < product.rows; row += tile_rows) {
      const std::int64_t last_row = std::min<std::int64_t>(tile_rows, product.rows - row) - 1;
      // Tiles that lack rows are too few to be worth a second version.
      const bool streams = !product.ahead.empty() && last_row + 1 == tile_rows;
      (streams ? streaming_tiles[last_vector] : tiles[last_row * tile_vectors + last_vector])(
          product, product.a + row * product.a_row_stride, product.b + column * product.depth,
          product.c + row * product.c_pitch + column, prefetcher);
    }
  }
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
