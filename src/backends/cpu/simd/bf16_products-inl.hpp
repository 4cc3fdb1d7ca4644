// Products in bfloat16, on AVX-512's VDPBF16PS or Arm's BFDOT, and the packing that AMX shares.
#if defined(TENSLET_CPU_BF16_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_BF16_PRODUCTS_INL
#undef TENSLET_CPU_BF16_PRODUCTS_INL
#else
#define TENSLET_CPU_BF16_PRODUCTS_INL
#endif

#include "backends/cpu/simd/dots-inl.hpp"
#include "backends/cpu/simd/transfer-inl.hpp"
#include "base/arithmetic.hpp"
#include "ir/quantized.hpp"

#if HWY_TARGET & TENSLET_BF16_TARGETS
HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

constexpr hn::Repartition<std::uint16_t, decltype(u32)> u16;
constexpr hn::Repartition<hwy::bfloat16_t, decltype(u32)> bf16;
using Halfwords = hn::Vec<decltype(u16)>;

/// Adds to each lane the dot product of its two bfloat16 in `a` and in `b`.
HWY_INLINE Floats add_bf16_dots(Words a, Words b, Floats sums) {
#if HWY_ARCH_ARM_A64
  // Highway has this only with compilers newer than GCC 12.
  auto raw = sums.raw;
  asm(".arch armv8.2-a+crypto+dotprod+bf16\n"
      "bfdot %0.4s, %1.8h, %2.8h"
      : "+w"(raw)
      : "w"(a.raw), "w"(b.raw));
  return Floats{raw};
#else
  static_assert(HWY_NATIVE_DOT_BF16);
  Floats unused = hn::Zero(f32);
  return hn::ReorderWidenMulAccumulate(f32, hn::BitCast(bf16, a), hn::BitCast(bf16, b), sums,
                                       unused);
#endif
}

struct Bf16Tile {
  static constexpr std::int64_t depth_unit = 16;

  template <int Vectors>
  static void multiply(const Bf16Product& product, std::int64_t top, std::int64_t column,
                       Prefetcher& prefetcher) {
    const std::int64_t a_pitch = product.a_pitch;
    const std::int64_t b_pitch = product.b_pitch;
    const std::uint16_t* a = product.a + top * a_pitch;
    const Word* b = product.b + column / dot_tile_columns * b_pitch;
    Floats sums[dot_rows][Vectors];
#pragma GCC unroll 32
    for (int at = 0; at < dot_rows * Vectors; ++at) sums[at / Vectors][at % Vectors] = splat(0);

    for (std::int64_t left = product.depth; left > 0; left -= depth_unit) {
      prefetcher.fetch(2);
#pragma GCC unroll 1
      for (int step = 0; step < depth_unit / 2; ++step, a += 2, b += dot_tile_columns) {
        Words b_row[Vectors];
#pragma GCC unroll 4
        for (int vector = 0; vector < Vectors; ++vector) {
          b_row[vector] = read(u32, in_tiles(b, b_pitch, vector));
        }
#pragma GCC unroll 8
        for (int row = 0; row < dot_rows; ++row) {
          const Words pair = broadcast_word(a + row * a_pitch);
#pragma GCC unroll 4
          for (int vector = 0; vector < Vectors; ++vector) {
            sums[row][vector] = add_bf16_dots(b_row[vector], pair, sums[row][vector]);
          }
        }
      }
    }
    store_sums(sums, product.accumulate, product.c + top * product.c_pitch + column,
               product.c_pitch);
  }
};

/// Reads `count` elements that are `stride` apart, and pads them with zeros. The count may be
/// negative, or more than a vector.
HWY_INLINE Halfwords read_bf16(const std::uint16_t* from, std::int64_t stride, std::int64_t count) {
  count = std::clamp<std::int64_t>(count, 0, 2 * lanes);
  if (stride == 1) return read(u16, from, count);
  std::uint16_t elements[2 * lanes] = {};
  for (std::int64_t at = 0; at < count; ++at) elements[at] = from[at * stride];
  return read(u16, elements);
}

inline void pack_bf16_rows(const MatrixView& a, std::int64_t depth, std::uint16_t* to,
                           std::int64_t pitch) {
  const auto* from = reinterpret_cast<const std::uint16_t*>(a.data);
  const std::int64_t columns = a.columns;
  const std::int64_t stride = a.column_stride;
  for (std::int64_t row = 0; row < a.rows; ++row, from += a.row_stride, to += pitch) {
    std::int64_t at = 0;
    for (; stride == 1 && at + 2 * lanes <= columns; at += 2 * lanes) {
      write(read(u16, from + at), to + at);
    }
    for (; at < depth; at += 2 * lanes) {
      write(read_bf16(from + at * stride, stride, columns - at), to + at,
            std::min(2 * lanes, depth - at));
    }
  }
}

/// For a b whose columns are contiguous, as a linear layer's weights are.
inline void pack_by_transposing(const MatrixView& b, std::int64_t depth, Word* to) {
  const auto* const from = reinterpret_cast<const std::uint16_t*>(b.data);
  const std::int64_t words = depth / 2;
  for (std::int64_t column = 0; column < round_up(b.columns, dot_tile_columns); column += lanes) {
    Word* const tile = to + column / dot_tile_columns * dot_tile_columns * words;
    for (std::int64_t word = 0; word < words; word += lanes) {
      Words square[lanes];
#pragma GCC unroll 16
      for (std::int64_t at = 0; at < lanes; ++at) {
        const std::int64_t count = column + at < b.columns ? b.rows - 2 * word : 0;
        const std::uint16_t* const start = from + (column + at) * b.column_stride + 2 * word;
        square[at] = hn::BitCast(u32, read_bf16(start, 1, count));
      }
      transpose(square);
#pragma GCC unroll 16
      for (std::int64_t at = 0; at < lanes; ++at) {
        if (word + at >= words) break;
        write(square[at], tile + (word + at) * dot_tile_columns + column % dot_tile_columns);
      }
    }
  }
}

inline void pack_bf16_columns(const MatrixView& b, std::int64_t depth, Word* to) {
  if (b.row_stride == 1 && b.column_stride != 1) return pack_by_transposing(b, depth, to);
  const auto* const from = reinterpret_cast<const std::uint16_t*>(b.data);
  const std::int64_t pitch = depth / 2 * dot_tile_columns;
  const std::int64_t vectors = ceil_div(b.columns, dot_tile_columns) * vectors_in_tile;
  for (std::int64_t row = 0; row < depth; row += 2, to += dot_tile_columns) {
    for (std::int64_t vector = 0; vector < vectors; vector += 2) {
      const auto read_row = [&](std::int64_t number) TENSLET_LANES {
        return read_bf16(from + number * b.row_stride + vector * lanes * b.column_stride,
                         b.column_stride, number < b.rows ? b.columns - vector * lanes : 0);
      };
      const Halfwords even = read_row(row);
      const Halfwords odd = read_row(row + 1);
      write(hn::InterleaveWholeLower(u16, even, odd), in_tiles(to, pitch, vector));
      if (vector + 1 == vectors) break;
      write(hn::InterleaveWholeUpper(u16, even, odd), in_tiles(to, pitch, vector + 1));
    }
  }
}

/// Each lane gets its two values as bfloat16, the first in the lower half.
HWY_INLINE Halfwords round_pairs(Floats first, Floats second) {
  static constexpr auto order = [] {
    std::array<std::uint16_t, 2 * lanes> result{};
    for (int at = 0; at < 2 * lanes; ++at) {
      result[at] = static_cast<std::uint16_t>(at / 2 + at % 2 * lanes);
    }
    return result;
  }();
  return hn::TableLookupLanes(hn::BitCast(u16, hn::OrderedDemote2To(bf16, first, second)),
                              hn::IndicesFromVec(u16, read(u16, order.data())));
}

/// It takes the codes to be unsigned, as they are for VNNI.
inline void pack_quantized(const Int8Method& format, Blocks blocks, std::int64_t block_bytes,
                           Word* to) {
  using ir::quantized::group_columns;
  using ir::quantized::slice_columns;
  constexpr std::int64_t row = dot_tile_columns;
  const Floats zero = splat(static_cast<float>(format.zero));
  const Words byte = hn::Set(u32, 0xFF);
  for (std::int64_t slice = 0; slice < blocks.count; ++slice) {
    HWY_ALIGN Word tile[int8_tile_words(slice_columns)];
    format.pack({blocks.data + slice * block_bytes, 1}, tile);
    for (std::int64_t half = 0; half < 2 * slice_columns / group_columns; ++half, to += 8 * row) {
      for (std::int64_t lane = 0; lane < row; lane += lanes) {
        const Word* const factors = tile + (slice_columns / 4 + half / 2 * 2) * row + lane;
        const bool takes_second = format.grouping == Grouping::halves && half % 2 == 1;
        const Floats scale = read(f32, factors + (takes_second ? row : 0));
        const Floats offset =
            format.grouping == Grouping::offset ? read(f32, factors + row) : scale * zero;
        const auto value = [&](Words codes) TENSLET_LANES {
          return hn::MulSub(hn::ConvertTo(f32, hn::BitCast(i32, codes)), scale, offset);
        };
#pragma GCC unroll 4
        for (std::int64_t word = 0; word < 4; ++word) {
          const Words codes = read(u32, tile + (4 * half + word) * row + lane);
          write(round_pairs(value(codes & byte), value(hn::ShiftRight<8>(codes) & byte)),
                to + 2 * word * row + lane);
          write(round_pairs(value(hn::ShiftRight<16>(codes) & byte),
                            value(hn::ShiftRight<24>(codes))),
                to + (2 * word + 1) * row + lane);
        }
      }
    }
  }
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
