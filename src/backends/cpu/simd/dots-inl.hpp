// What the microkernels on dot-product instructions share: their register tile, and transposing.
#if defined(TENSLET_CPU_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_DOTS_INL
#undef TENSLET_CPU_DOTS_INL
#else
#define TENSLET_CPU_DOTS_INL
#endif

#include <bit>

#include "backends/cpu/simd/dot_routines.hpp"
#include "backends/cpu/simd/prefetcher.hpp"
#include "backends/cpu/simd/vector-inl.hpp"
#include "base/arithmetic.hpp"

#if HWY_TARGET & (TENSLET_INT8_TARGETS | TENSLET_BF16_TARGETS)
HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

/// The sums take 24 of AVX-512's 32 registers, 8 of AVX2's 16, and 16 of NEON's 32.
constexpr int dot_rows = lanes == 16 ? 8 : 4;
constexpr int dot_tiles = lanes == 16 ? 3 : 1;
constexpr int vectors_in_tile = dot_tile_columns / lanes;

constexpr Microkernel vector_microkernel(std::int64_t depth_unit) {
  constexpr std::int64_t rows = ActivationGroup::interleaved_rows;
  return {rows, dot_tiles * dot_tile_columns, rows, depth_unit};
}

/// A vector of a row of words, in tiles that are `pitch` apart.
template <class AnyWord>
HWY_INLINE AnyWord* in_tiles(AnyWord* row, std::int64_t pitch, std::int64_t vector) {
  return row + vector / vectors_in_tile * pitch + vector % vectors_in_tile * lanes;
}

HWY_INLINE Words broadcast_word(const void* from) {
  Word word;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(u32, word);
}

/// Covers a product with `Tile::multiply<Vectors>(product, row, column, prefetcher)`.
template <class Tile, class AnyProduct>
void for_each_register_tile(const AnyProduct& product) {
  Prefetcher prefetcher(product.ahead);
  const std::int64_t all_tiles = ceil_div(product.columns, dot_tile_columns);
  for (std::int64_t first = 0; first < all_tiles;) {
    std::int64_t tiles = dot_tiles;
    auto* multiply = Tile::template multiply<dot_tiles * vectors_in_tile>;
    if constexpr (dot_tiles == 3) {
      // One tile has too few sums to hide the instruction's latency, so four go as two pairs.
      tiles = all_tiles - first == 4 ? 2 : std::min(tiles, all_tiles - first);
      if (tiles == 2) multiply = Tile::template multiply<2>;
      if (tiles == 1) multiply = Tile::template multiply<1>;
    }
    for (std::int64_t row = 0; row < product.rows; row += dot_rows) {
      multiply(product, row, first * dot_tile_columns, prefetcher);
    }
    first += tiles;
  }
}

/// Each round is a perfect shuffle, which rotates the bits of a word's position by one.
HWY_INLINE void transpose(Words (&rows)[lanes]) {
#pragma GCC unroll 4
  for (int round = 0; round < std::countr_zero(std::uint64_t{lanes}); ++round) {
    Words next[lanes];
#pragma GCC unroll 8
    for (std::int64_t at = 0; at < lanes / 2; ++at) {
      next[2 * at] = hn::InterleaveWholeLower(u32, rows[at], rows[at + lanes / 2]);
      next[2 * at + 1] = hn::InterleaveWholeUpper(u32, rows[at], rows[at + lanes / 2]);
    }
#pragma GCC unroll 16
    for (std::int64_t at = 0; at < lanes; ++at) rows[at] = next[at];
  }
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
