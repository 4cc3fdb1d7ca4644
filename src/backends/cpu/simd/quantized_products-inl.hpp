// Products of a few rows of activations with quantized weights, straight from their blocks, in f32.
//
// The codes never change lanes: a step takes one byte from each word of a vector. The activations
// are put in that order instead, once for the whole product. A lane sums code * activation over its
// words of one group, and only that sum is scaled. The zero point or offset comes in through the
// sum of the same activations, so a weight costs a byte's extraction, a conversion and an FMA.
#if defined(TENSLET_CPU_QUANTIZED_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_QUANTIZED_PRODUCTS_INL
#undef TENSLET_CPU_QUANTIZED_PRODUCTS_INL
#else
#define TENSLET_CPU_QUANTIZED_PRODUCTS_INL
#endif

#include "backends/cpu/simd/quantized_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

/// One slice of a row, in the order of a pair's words of codes.
struct Activations {
  /// [half, byte of a word, word].
  float values[2][word_bytes][pair_words];
  /// Over the bytes of each word, and then over both halves.
  float half_sums[2][pair_words];
  float sums[pair_words];
};

inline void prepare_activations(const float* row, std::int64_t slices, std::byte* to) {
  for (std::int64_t slice = 0; slice < slices; ++slice, row += slice_columns) {
    Activations& prepared = reinterpret_cast<Activations*>(to)[slice];
    for (std::int64_t word = 0; word < pair_words; ++word) {
      for (std::int64_t half = 0; half < 2; ++half) {
        const float* x = row + word / 4 * group_columns + half * half_columns + word % 4 * 4;
        for (int byte = 0; byte < word_bytes; ++byte) prepared.values[half][byte][word] = x[byte];
        prepared.half_sums[half][word] = (x[0] + x[1]) + (x[2] + x[3]);
      }
      prepared.sums[word] = prepared.half_sums[0][word] + prepared.half_sums[1][word];
    }
  }
}

/// An index for a shuffle within 128 bits, which keeps the lowest byte of a word and zeroes the
/// rest.
constexpr std::int64_t lowest_byte(std::int64_t word) { return 0x80808000 + word % 4 * word_bytes; }

HWY_INLINE Floats byte_of(Words words, int byte) {
  if (byte == 0) {
    words = hn::And(words, hn::Set(u32, 0xFF));
  } else if (byte == 3) {
    words = hn::ShiftRight<24>(words);
  } else {
    words = hn::TableLookupBytesOr0(words, lanes_of<lowest_byte>() + hn::Set(u32, byte));
  }
  return hn::ConvertTo(f32, hn::BitCast(i32, words));
}

/// Adds the products of one vector of a pair's words, in both halves, to `totals` [Rows, 2]. The
/// rows of `a` are `a_pitch` slices apart.
template <int Rows, class AnyBlock>
HWY_INLINE void add_products(const AnyBlock& block, std::int64_t pair, std::int64_t at,
                             const Activations* a, std::int64_t a_pitch, Floats* totals) {
  const std::int64_t word = pair * pair_words + at;
  Floats sums[Rows * 2];
#pragma GCC unroll 2
  for (int half = 0; half < 2; ++half) {
    if (half == 0 || AnyBlock::scales_each_half) {
#pragma GCC unroll 8
      for (int sum = 0; sum < Rows * 2; ++sum) {
        const Activations& row = a[sum / 2 * a_pitch];
        const float* const x = AnyBlock::scales_each_half ? row.half_sums[half] : row.sums;
        sums[sum] =
            AnyBlock::has_offsets ? hn::Zero(f32) : read(f32, x + at) * splat(-AnyBlock::zero);
      }
    }

    Words codes[2];
    block.codes(half, word, codes);
#pragma GCC unroll 4
    for (int byte = 0; byte < word_bytes; ++byte) {
      const Floats weights[2] = {byte_of(codes[0], byte), byte_of(codes[1], byte)};
#pragma GCC unroll 8
      for (int sum = 0; sum < Rows * 2; ++sum) {
        const Floats x = read(f32, a[sum / 2 * a_pitch].values[half][byte] + at);
        sums[sum] = hn::MulAdd(weights[sum % 2], x, sums[sum]);
      }
    }

    if (half == 1 || AnyBlock::scales_each_half) {
      const Floats scales[2] = {block.scales(0, half, word), block.scales(1, half, word)};
#pragma GCC unroll 8
      for (int sum = 0; sum < Rows * 2; ++sum) {
        totals[sum] = hn::MulAdd(sums[sum], scales[sum % 2], totals[sum]);
      }
    }
  }
  if constexpr (AnyBlock::has_offsets) {
    const Floats offsets[2] = {block.negated_offsets(0, word), block.negated_offsets(1, word)};
#pragma GCC unroll 8
    for (int sum = 0; sum < Rows * 2; ++sum) {
      const Floats x = read(f32, a[sum / 2 * a_pitch].sums + at);
      totals[sum] = hn::NegMulAdd(x, offsets[sum % 2], totals[sum]);
    }
  }
}

/// How many blocks ahead the weights are fetched.
constexpr std::int64_t block_lookahead = 2;

template <WeightFormat Format, int Rows>
HWY_NOINLINE void multiply_rows(const TileProduct& product, std::int64_t first_row) {
  constexpr std::int64_t block_bytes = Block<Format>::bytes;
  constexpr std::int64_t pair_bytes = block_bytes / row_pairs;
  const std::int64_t slices = product.b.count;
  const Activations* const a = reinterpret_cast<const Activations*>(product.a) + first_row * slices;
  Floats totals[row_pairs][Rows * 2];
  for (auto& pair : totals) std::fill_n(pair, Rows * 2, hn::Zero(f32));

  for (std::int64_t slice = 0; slice < slices; ++slice) {
    const std::byte* const data = product.b.data + slice * block_bytes;
    const Block<Format> block(data);
#pragma GCC unroll 1
    for (std::int64_t pair = 0; pair < row_pairs; ++pair) {
      for (std::int64_t line = 0; line < pair_bytes; line += line_bytes) {
        __builtin_prefetch(data + block_lookahead * block_bytes + pair * pair_bytes + line);
      }
#pragma GCC unroll 1
      for (std::int64_t at = 0; at < pair_words; at += lanes) {
        add_products<Rows>(block, pair, at, a + slice, slices, totals[pair]);
      }
    }
  }

  for (std::int64_t row = 0; row < Rows; ++row) {
    float* const c = product.c + (first_row + row) * product.c_pitch;
    for (std::int64_t column = 0; column < 2 * row_pairs; ++column) {
      c[column] = sum_of_lanes(totals[column % row_pairs][row * 2 + column / row_pairs]);
    }
  }
}

template <WeightFormat Format>
void multiply_blocks(const TileProduct& product) {
  std::int64_t row = 0;
  for (; row + 4 <= product.rows; row += 4) multiply_rows<Format, 4>(product, row);
  for (; row + 2 <= product.rows; row += 2) multiply_rows<Format, 2>(product, row);
  if (row < product.rows) multiply_rows<Format, 1>(product, row);
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
