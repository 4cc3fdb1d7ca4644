// Products of a few rows of activations with quantized weights, straight from their blocks.
//
// The codes never change lanes: a lane has one word from each half of a group, so eight columns.
// The activations are put in that order instead, once for the whole product, and each lane's eight
// become 16-bit integers with a scale, which leaves each within 2^-15 of the largest. A second term
// holds what that rounding lost, where a float32 needs it. A lane's products and its zero point are
// summed exactly, as integers, and only that sum is converted and scaled.
#if defined(TENSLET_CPU_QUANTIZED_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_QUANTIZED_PRODUCTS_INL
#undef TENSLET_CPU_QUANTIZED_PRODUCTS_INL
#else
#define TENSLET_CPU_QUANTIZED_PRODUCTS_INL
#endif

#include <algorithm>
#include <limits>

#include "backends/cpu/simd/quantized_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

/// The least power of two that leaves every magnitude under 2^15 times it, or NaN if one is not
/// finite.
HWY_INLINE Floats scale_for(const Floats (&values)[2 * word_bytes]) {
  constexpr std::int32_t exponent_bits = 0x7F800000;
  Integers peak = hn::Set(i32, 15 << 23);
  for (const Floats& value : values) {
    peak = hn::Max(peak, hn::And(hn::BitCast(i32, value), hn::Set(i32, exponent_bits)));
  }
  const auto is_finite = hn::RebindMask(f32, peak < hn::Set(i32, exponent_bits));
  return hn::IfThenElse(is_finite, hn::BitCast(f32, peak - hn::Set(i32, 14 << 23)),
                        splat(std::numeric_limits<float>::quiet_NaN()));
}

/// Adds to each lane the dot product of its two 16-bit halves in `a` and in `b`.
HWY_INLINE Integers add_dots(Words a, Words b, Integers sums) {
#if HWY_TARGET == HWY_SCALAR
  const auto upper = [](Words pairs) { return hn::ShiftRight<16>(hn::BitCast(i32, pairs)); };
  return sums + upper(a) * upper(b) + upper(hn::ShiftLeft<16>(a)) * upper(hn::ShiftLeft<16>(b));
#else
  const hn::Repartition<std::int16_t, decltype(i32)> i16;
  Integers second = hn::Zero(i32);
  const Integers first = hn::ReorderWidenMulAccumulate(i32, hn::BitCast(i16, a),
                                                       hn::BitCast(i16, b), hn::Zero(i32), second);
  return sums + hn::RearrangeToOddPlusEven(first, second);
#endif
}

/// One term of one slice of a row. Each array has an entry for each of a pair's words of codes.
struct Activations {
  /// For each half: the two integers for bytes 0 and 2 of the word, then those for bytes 1 and 3.
  Word integers[2][2][pair_words];
  float scales[pair_words];
  /// What the format's zero point adds to the products: in the first half, and in the second or, if
  /// the halves share a scale, in both.
  std::int32_t corrections[2][pair_words];
  /// Of the values, for the formats with offsets.
  float sums[pair_words];

  /// Rounds the values [half, byte] of a vector of words, and leaves what is lost in their place.
  template <WeightFormat Format>
  HWY_INLINE void take_term(Floats (&values)[2 * word_bytes], std::int64_t word) {
    const Floats scale = scale_for(values);
    const Floats reciprocal = splat(1) / scale;
    Integers sum = hn::Zero(i32);
    for (std::int64_t half = 0; half < 2; ++half) {
      if (Block<Format>::scales_each_half) sum = hn::Zero(i32);
      Words codes[word_bytes];
      for (std::int64_t byte = 0; byte < word_bytes; ++byte) {
        Floats& value = values[half * word_bytes + byte];
        const Integers rounded = hn::Min(hn::NearestInt(value * reciprocal), hn::Set(i32, 0x7FFF));
        value = hn::NegMulAdd(hn::ConvertTo(f32, rounded), scale, value);
        codes[byte] = hn::And(hn::BitCast(u32, rounded), hn::Set(u32, 0xFFFF));
        sum = sum + rounded;
      }
      for (int odd = 0; odd < 2; ++odd) {
        write(hn::Or(codes[odd], hn::ShiftLeft<16>(codes[odd + 2])), integers[half][odd] + word);
      }
      write(sum * hn::Set(i32, -Block<Format>::zero), corrections[half] + word);
    }
    write(scale, scales + word);
    write(hn::ConvertTo(f32, sum) * scale, sums + word);
  }

  /// The sum of the products of one row of a pair, in the halves from `First` to `Last`.
  template <int First, int Last, WeightFormat Format>
  HWY_INLINE Floats dots(const Block<Format>& block, std::int64_t word, int upper,
                         std::int64_t at) const {
    Integers sum = Block<Format>::has_offsets ? hn::Zero(i32) : read(i32, corrections[Last] + at);
#pragma GCC unroll 2
    for (int half = First; half <= Last; ++half) {
      Words codes[2][2];
      block.code_pairs(half, word, codes);
      sum = add_dots(codes[upper][0], read(u32, integers[half][0] + at), sum);
      sum = add_dots(codes[upper][1], read(u32, integers[half][1] + at), sum);
    }
    return hn::ConvertTo(f32, sum);
  }
};

/// `Term` is `Activations`, or another form of them.
template <WeightFormat Format, class Term>
void prepare_activations(const float* row, std::int64_t slices, std::int64_t terms, std::byte* to) {
  for (std::int64_t slice = 0; slice < slices; ++slice, row += slice_columns) {
    float halves[2][slice_columns / 2];
#pragma GCC unroll 8
    for (std::int64_t at = 0; at < slice_columns / half_columns; ++at) {
      std::memcpy(&halves[at % 2][at / 2 * half_columns], row + at * half_columns,
                  half_columns * sizeof(float));
    }
    for (std::int64_t word = 0; word < pair_words; word += lanes) {
      Floats x[2 * word_bytes];
      hn::LoadInterleaved4(f32, &halves[0][word * word_bytes], x[0], x[1], x[2], x[3]);
      hn::LoadInterleaved4(f32, &halves[1][word * word_bytes], x[4], x[5], x[6], x[7]);
      for (std::int64_t term = 0; term < terms; ++term) {
        reinterpret_cast<Term*>(to)[term * slices + slice].template take_term<Format>(x, word);
      }
    }
  }
}

/// Adds the products of one vector of a pair's words, in the halves from `First` to `Last`, to
/// `totals` [Rows, 2]. The rows of `a` are `a_pitch` slices apart. The compiler unpacks the codes
/// once for all of them.
template <int Rows, int First, int Last, class AnyBlock, class Term>
HWY_INLINE void add_products(const AnyBlock& block, std::int64_t pair, std::int64_t at,
                             const Term* a, std::int64_t a_pitch, Floats* totals) {
  const std::int64_t word = pair * pair_words + at;
#pragma GCC unroll 2
  for (int upper = 0; upper < 2; ++upper) {
    const Floats scales = block.scales(upper, First, word);
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) {
      const Term& x = a[row * a_pitch];
      const Floats sums = x.template dots<First, Last>(block, word, upper, at);
      Floats& total = totals[row * 2 + upper];
      total = hn::MulAdd(sums * read(f32, x.scales + at), scales, total);
      if constexpr (AnyBlock::has_offsets) {
        total = hn::NegMulAdd(read(f32, x.sums + at), block.negated_offsets(upper, word), total);
      }
    }
  }
}

/// How many blocks ahead the weights are fetched into the L2 cache. The hardware's prefetcher does
/// not follow the order within a block: without this, 16 threads of a Xeon read a third less.
constexpr std::int64_t block_lookahead = 16;

/// Here each term counts as a row.
template <WeightFormat Format, class Term, int Rows>
HWY_NOINLINE void multiply_rows(const TileProduct& product, std::int64_t first_row) {
  constexpr std::int64_t block_bytes = Block<Format>::bytes;
  constexpr std::int64_t pair_bytes = block_bytes / row_pairs;
  const std::int64_t slices = product.b.count;
  const Term* const a = reinterpret_cast<const Term*>(product.a) + first_row * slices;
  Floats totals[row_pairs][Rows * 2];
  for (auto& pair : totals) std::fill_n(pair, Rows * 2, hn::Zero(f32));

  // A block's scales are decoded a turn early, since reading them straight back would stall.
  Block<Format> blocks[2];
  blocks[0].open(product.b.data);
  for (std::int64_t slice = 0; slice < slices; ++slice) {
    const std::byte* const data = product.b.data + slice * block_bytes;
    const Block<Format>& block = blocks[slice % 2];
    if (slice + 1 < slices) blocks[(slice + 1) % 2].open(data + block_bytes);
#pragma GCC unroll 1
    for (std::int64_t pair = 0; pair < row_pairs; ++pair) {
      for (std::int64_t line = 0; line < pair_bytes; line += line_bytes) {
        __builtin_prefetch(data + block_lookahead * block_bytes + pair * pair_bytes + line, 0, 2);
      }
      Floats running[Rows * 2];
#pragma GCC unroll 8
      for (int at = 0; at < Rows * 2; ++at) running[at] = totals[pair][at];
#pragma GCC unroll 2
      for (std::int64_t at = 0; at < pair_words; at += lanes) {
        if constexpr (Block<Format>::scales_each_half) {
          add_products<Rows, 0, 0>(block, pair, at, a + slice, slices, running);
          add_products<Rows, 1, 1>(block, pair, at, a + slice, slices, running);
        } else {
          add_products<Rows, 0, 1>(block, pair, at, a + slice, slices, running);
        }
      }
#pragma GCC unroll 8
      for (int at = 0; at < Rows * 2; ++at) totals[pair][at] = running[at];
    }
  }

  for (std::int64_t row = 0; row < Rows; ++row) {
    float* const c = product.c + (first_row + row) / product.terms * product.c_pitch;
    const bool is_first_term = (first_row + row) % product.terms == 0;
    Floats columns[2 * row_pairs];
#pragma GCC unroll 16
    for (std::int64_t at = 0; at < 2 * row_pairs; ++at) {
      columns[at] = totals[at % row_pairs][row * 2 + at / row_pairs];
    }
    float sums[2 * row_pairs];
    write_sums_of_lanes(columns, sums);
    for (std::int64_t at = 0; at < 2 * row_pairs; at += lanes) {
      write(is_first_term ? read(f32, sums + at) : read(f32, c + at) + read(f32, sums + at),
            c + at);
    }
  }
}

template <WeightFormat Format, class Term>
void multiply_blocks(const TileProduct& product) {
  const std::int64_t rows = product.rows * product.terms;
  std::int64_t row = 0;
  for (; row + 4 <= rows; row += 4) multiply_rows<Format, Term, 4>(product, row);
  for (; row + 2 <= rows; row += 2) multiply_rows<Format, Term, 2>(product, row);
  if (row < rows) multiply_rows<Format, Term, 1>(product, row);
}

template <WeightFormat Format, class Term>
constexpr FewRowRoutines few_row_routines() {
  return {prepare_activations<Format, Term>, sizeof(Term), multiply_blocks<Format, Term>};
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
