// Products of quantized weights with activations that are rounded to int8 in groups. A group's
// products are summed exactly, as integers, and only that sum is converted and scaled.
//
// Few rows go as in quantized_products-inl.hpp, where a group is the eight columns of a lane. For
// many, the blocks are transposed into tiles, so that a lane is a column of the product and a group
// is the weights' own.
#if defined(TENSLET_CPU_INT8_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_INT8_PRODUCTS_INL
#undef TENSLET_CPU_INT8_PRODUCTS_INL
#else
#define TENSLET_CPU_INT8_PRODUCTS_INL
#endif

#include "backends/cpu/simd/dots-inl.hpp"
#include "backends/cpu/simd/quantized_products-inl.hpp"

#if HWY_TARGET & TENSLET_INT8_TARGETS
HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

constexpr hn::Repartition<std::uint8_t, decltype(i32)> u8;
constexpr hn::Repartition<std::int8_t, decltype(i32)> i8;
constexpr hn::Repartition<std::int16_t, decltype(i32)> i16;

constexpr int largest_activation = 127;

// `Quads` says whether to use VNNI or Arm's SDOT, which sum four products in 32 bits. Without it,
// pairs of products are summed in 16. Highway has no target for most of the processors with these,
// so they are written out, and the caller checks for them.

/// Only VNNI takes all eight bits of an unsigned code. Elsewhere such codes are made signed.
constexpr bool has_signed_codes(int bits, bool quads) {
  return bits == 8 && !(HWY_ARCH_X86 && quads);
}

template <WeightFormat Format, bool Signed>
struct Codes {
  static constexpr int bits = ir::quantized::layout_of(Format).bits;
  static constexpr int zero = Signed ? 0 : Block<Format>::zero;

  /// As `Block::codes`.
  static HWY_INLINE void get(const Block<Format>& block, std::int64_t half, std::int64_t word,
                             Words (&rows)[2]) {
    block.codes(half, word, rows);
    if constexpr (Signed) {
      rows[0] = rows[0] ^ hn::Set(u32, 0x80808080);
      rows[1] = rows[1] ^ hn::Set(u32, 0x80808080);
    }
  }
};

template <WeightFormat Format, bool Quads>
using CodesFor = Codes<Format, has_signed_codes(ir::quantized::layout_of(Format).bits, Quads)>;

/// Adds to each lane the dot product of its four codes and its four activations.
HWY_INLINE Integers add_quads(Words codes, Words activations, Integers before) {
  auto sums = before.raw;
#if HWY_ARCH_ARM_A64
  asm(".arch armv8.2-a+crypto+dotprod+bf16\n"
      "sdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums)
      : "w"(codes.raw), "w"(activations.raw));
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes.raw), "x"(activations.raw));
#else
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes.raw), "v"(activations.raw));
#endif
  return Integers{sums};
}

/// For each lane, the sum of up to `Steps` dot products of four codes with four activations.
template <bool Quads, int Bits, int Steps>
class DotSum {
  static constexpr bool stays_in_pairs =
      !Quads && ((1 << Bits) - 1) * largest_activation * 2 * Steps <= 0x7FFF;

 public:
  /// An implicit constructor would not be compiled for the target. One that wrote anything would
  /// make GCC 12 keep a copy of a tile's sums on the stack.
  HWY_INLINE DotSum() {}  // NOLINT(modernize-use-equals-default)

  HWY_INLINE void start(Integers first) { sums_ = stays_in_pairs ? hn::Zero(i32) : first; }

  HWY_INLINE void add(Words codes, Words activations) {
    if constexpr (Quads) {
      sums_ = add_quads(codes, activations, sums_);
    } else {
      auto weights = hn::BitCast(u8, codes);
      auto values = hn::BitCast(i8, activations);
      if constexpr (has_signed_codes(Bits, Quads)) {
        weights = hn::BitCast(u8, hn::Abs(hn::BitCast(i8, codes)));
        values = hn::IfNegativeThenNegOrUndefIfZero(hn::BitCast(i8, codes), values);
      }
      const auto pairs = hn::SatWidenMulPairwiseAdd(i16, weights, values);
      auto sums = stays_in_pairs ? hn::BitCast(i32, hn::BitCast(i16, sums_) + pairs).raw
                                 : (sums_ + add_halves(pairs)).raw;
#if HWY_ARCH_X86
      // Otherwise GCC 12 holds the sums twice, in two types, and spills them.
      asm("" : "+v"(sums));
#endif
      sums_ = Integers{sums};
    }
  }

  /// Takes what `start` took.
  HWY_INLINE Floats total(Integers first) const {
    return hn::ConvertTo(f32, stays_in_pairs ? first + add_halves(hn::BitCast(i16, sums_)) : sums_);
  }

 private:
  static HWY_INLINE Integers add_halves(hn::Vec<decltype(i16)> pairs) {
    return hn::WidenMulPairwiseAdd(i32, pairs, hn::Set(i16, 1));
  }

  Integers sums_;
};

/// Magnitudes are compared by their bits, so that an infinity or a NaN wins, and spoils the scale.
HWY_INLINE Integers peak_of(Integers peak, Floats values) {
  return hn::Max(peak, hn::BitCast(i32, hn::Abs(values)));
}

/// The scale of this has a finite reciprocal.
HWY_INLINE Integers least_peak() { return hn::BitCast(i32, splat(0x1p-118F)); }

HWY_INLINE Floats scale_of(Integers peak) {
  return hn::BitCast(f32, peak) * splat(1.0F / largest_activation);
}

/// As `Activations`, with a word of four bytes for each half.
template <bool Quads>
struct ByteActivations {
  Word codes[2][pair_words];
  float scales[pair_words];
  std::int32_t corrections[2][pair_words];
  float sums[pair_words];

  template <WeightFormat Format>
  HWY_INLINE void take_term(Floats (&values)[2 * word_bytes], std::int64_t word) {
    Integers peak = least_peak();
#pragma GCC unroll 8
    for (const Floats& value : values) peak = peak_of(peak, value);
    const Floats scale = scale_of(peak);
    const Floats reciprocal = splat(1) / scale;
    Words sum = hn::Zero(u32);
#pragma GCC unroll 2
    for (std::int64_t half = 0; half < 2; ++half) {
      if (Block<Format>::scales_each_half) sum = hn::Zero(u32);
      Words bytes = hn::Zero(u32);
#pragma GCC unroll 4
      for (std::int64_t byte = 0; byte < word_bytes; ++byte) {
        const Words rounded =
            hn::BitCast(u32, hn::NearestInt(values[half * word_bytes + byte] * reciprocal));
        bytes = hn::ShiftRight<8>(bytes) | hn::ShiftLeft<24>(rounded);
        sum = sum + rounded;
      }
      write(bytes, codes[half] + word);
      write(hn::BitCast(i32, sum) * hn::Set(i32, -CodesFor<Format, Quads>::zero),
            corrections[half] + word);
    }
    write(scale, scales + word);
    write(hn::ConvertTo(f32, hn::BitCast(i32, sum)) * scale, sums + word);
  }

  /// The sum of the products of one row of a pair, in the halves from `First` to `Last`.
  template <int First, int Last, WeightFormat Format>
  HWY_INLINE Floats dots(const Block<Format>& block, std::int64_t word, int upper,
                         std::int64_t at) const {
    using Weights = CodesFor<Format, Quads>;
    const Integers first = Weights::zero == 0 ? hn::Zero(i32) : read(i32, corrections[Last] + at);
    DotSum<Quads, Weights::bits, 2> sum;
    sum.start(first);
#pragma GCC unroll 2
    for (int half = First; half <= Last; ++half) {
      Words rows[2];
      Weights::get(block, half, word, rows);
      sum.add(rows[upper], read(u32, codes[half] + at));
    }
    return sum.total(first);
  }
};

/// A vector holds a pair of bfloat16 in each lane.
template <Grouping Kind>
void quantize_row(const std::uint16_t* row, std::int64_t depth, std::int32_t zero,
                  std::int8_t* codes, ActivationGroup* groups) {
  // Added to this, a value is rounded to an integer, which the low bits of the sum then hold.
  constexpr float anchor = 0x1.8p23F;
  const Words upper = hn::Set(u32, 0xFFFF0000);
  const std::int64_t length = Kind == Grouping::channel ? depth : group_columns;
  for (std::int64_t first = 0; first < depth; first += length) {
    auto peaks = hn::Zero(i16);
    for (std::int64_t at = first; at < first + length; at += 2 * lanes) {
      peaks = hn::Max(peaks, read(i16, row + at) & hn::Set(i16, 0x7FFF));
    }
    const Words pairs = hn::BitCast(u32, peaks);
    const Integers peak = peak_of(peak_of(least_peak(), hn::BitCast(f32, pairs & upper)),
                                  hn::BitCast(f32, hn::ShiftLeft<16>(pairs)));
    const Floats scale = scale_of(hn::MaxOfLanes(i32, peak));
    const Floats reciprocal = splat(1) / scale;
    const auto rounded = [&](Words values) TENSLET_LANES {
      return hn::BitCast(u32, hn::MulAdd(hn::BitCast(f32, values), reciprocal, splat(anchor)));
    };

    Words sums = hn::Zero(u32);
    Words early_sums = hn::Zero(u32);
    for (std::int64_t at = 0; at < length; at += 2 * lanes) {
      const Words values = read(u32, row + first + at);
      const Words even = rounded(hn::ShiftLeft<16>(values));
      const Words odd = rounded(values & upper);
      write(hn::TruncateTo(Narrow<std::uint16_t, Words>(),
                           hn::OrAnd(hn::ShiftLeft<8>(odd), even, hn::Set(u32, 0xFF))),
            codes + first + at);
      const Words both = even + odd - hn::Set(u32, 2 * ir::word(anchor));
      sums = sums + both;
      if (Kind == Grouping::halves && at < half_columns) {
        early_sums = early_sums + hn::IfThenElseZero(hn::FirstN(u32, half_columns / 2), both);
      }
    }
    // The sums of a group that is not finite may be anything, so they are unsigned.
    const Word sum = sum_of_lanes(sums);
    const Word early_sum = Kind == Grouping::halves ? sum_of_lanes(early_sums) : sum;
    const auto correction = [&](Word part) { return static_cast<std::int32_t>(part * -zero); };
    *groups = {hn::GetLane(scale),
               static_cast<float>(static_cast<std::int32_t>(sum)) * hn::GetLane(scale),
               {correction(early_sum), correction(sum - early_sum)}};
    groups += ActivationGroup::interleaved_rows;
  }
}

template <WeightFormat Format>
constexpr Grouping grouping_of = Block<Format>::has_offsets        ? Grouping::offset
                                 : Block<Format>::scales_each_half ? Grouping::halves
                                                                   : Grouping::symmetric;

constexpr std::int64_t parity(std::int64_t lane) { return lane % 2; }

/// Transposes `lanes` words of as many rows of a block, into its part of a tile.
template <class Weights, WeightFormat Format>
HWY_INLINE void pack_square(const Block<Format>& block, std::int64_t top, std::int64_t first,
                            Word* codes, Word* factors) {
  const auto word_of = [&](std::int64_t at) { return (top + at) % row_pairs * pair_words + first; };
  Words square[lanes];
#pragma GCC unroll 1
  for (std::int64_t half = 0; half < 2; ++half) {
#pragma GCC unroll 16
    for (std::int64_t at = 0; at < lanes; ++at) {
      Words rows[2];
      Weights::get(block, half, word_of(at), rows);
      square[at] = top + at < row_pairs ? rows[0] : rows[1];
    }
    transpose(square);
#pragma GCC unroll 16
    for (std::int64_t at = 0; at < lanes; ++at) {
      write(square[at], codes + (2 * first + at / 4 * 8 + half * 4 + at % 4) * dot_tile_columns);
    }
  }

  // Of a group's four words, the first carries one factor, and the next the other.
  constexpr bool has_second = grouping_of<Format> != Grouping::symmetric;
  const auto is_odd = hn::RebindMask(f32, lanes_of<parity>() == hn::Set(u32, 1));
#pragma GCC unroll 16
  for (std::int64_t at = 0; at < lanes; ++at) {
    const std::int64_t upper = (top + at) / row_pairs;
    Floats both = block.scales(upper, 0, word_of(at));
    if constexpr (grouping_of<Format> == Grouping::offset) {
      both = hn::IfThenElse(is_odd, block.negated_offsets(upper, word_of(at)), both);
    } else if constexpr (has_second) {
      both = hn::IfThenElse(is_odd, block.scales(upper, 1, word_of(at)), both);
    }
    square[at] = hn::BitCast(u32, both);
  }
  transpose(square);
#pragma GCC unroll 4
  for (std::int64_t at = 0; at < lanes; at += 4) {
    Word* const group = factors + (first + at) / 2 * dot_tile_columns;
    write(square[at], group);
    if (has_second) write(square[at + 1], group + dot_tile_columns);
  }
}

template <WeightFormat Format, class Weights>
void pack_codes(Blocks blocks, Word* codes) {
  constexpr std::int64_t bytes = Block<Format>::bytes;
  constexpr std::int64_t code_words = slice_columns / 4 * dot_tile_columns;
  // In blocks. A slice of the depth has at most eight.
  constexpr std::int64_t lookahead = 3;
  Word* factors = codes + blocks.count * code_words;
  for (std::int64_t slice = 0; slice < blocks.count; ++slice) {
    const std::byte* const data = blocks.data + slice * bytes;
    for (std::int64_t line = 0; line < bytes; line += line_bytes) {
      __builtin_prefetch(data + lookahead * bytes + line, 0, 2);
    }
    Block<Format> block;
    block.open(data);
#pragma GCC unroll 1
    for (std::int64_t top = 0; top < dot_tile_columns; top += lanes) {
#pragma GCC unroll 1
      for (std::int64_t first = 0; first < pair_words; first += lanes) {
        pack_square<Weights>(block, top, first, codes + top, factors + top);
      }
    }
    codes += code_words;
    factors += int8_tile_words(slice_columns) - code_words;
  }
}

/// The integer sums of a group stay in registers, and are then added to c, in the L1 cache.
template <bool Quads, int Bits, Grouping Kind>
struct Int8Tile {
  static constexpr int parts = Kind == Grouping::halves ? 2 : 1;
  static constexpr int steps = group_columns / 4 / parts;
  using Sum = DotSum<Quads, Bits, Kind == Grouping::channel ? 0xFF : steps>;

  template <int Vectors>
  static void multiply(const Int8Product& product, std::int64_t top, std::int64_t column,
                       Prefetcher& prefetcher) {
    constexpr std::int64_t interleaved = ActivationGroup::interleaved_rows;
    const std::int64_t groups = Kind == Grouping::channel ? 1 : product.depth / group_columns;
    const std::int64_t runs = Kind == Grouping::channel ? product.depth / group_columns : 1;
    const std::int64_t a_pitch = product.a_pitch;
    const std::int64_t b_pitch = product.b_pitch;
    const std::int64_t c_pitch = product.c_pitch;
    const std::int8_t* a = product.a + top * a_pitch;
    const Word* b = product.b + column / dot_tile_columns * b_pitch;
    const Word* factors = b + product.depth / 4 * dot_tile_columns;
    const ActivationGroup* x =
        product.groups + top / interleaved * interleaved * groups + top % interleaved;
    float* const c = product.c + top * c_pitch + column;
    constexpr bool is_one_group = Kind == Grouping::channel;
    for (int row = 0; !is_one_group && !product.accumulate && row < dot_rows; ++row) {
      std::fill_n(c + row * c_pitch, Vectors * lanes, 0.0F);
    }

    for (std::int64_t left = groups; left > 0; --left) {
#pragma GCC unroll 1
      for (int part = 0; part < parts; ++part) {
        Sum sums[dot_rows][Vectors];
#pragma GCC unroll 32
        for (int at = 0; at < dot_rows * Vectors; ++at) {
          sums[at / Vectors][at % Vectors].start(correction(x[at / Vectors], part));
        }
        HWY_ASSUME(runs > 0);
        for (std::int64_t run = 0; run < runs; ++run) {
          if ((left + run) % 2 == 1) prefetcher.fetch(4);
#pragma GCC unroll 1
          for (int step = 0; step < steps; ++step, a += 4, b += dot_tile_columns) {
            add_step(sums, a, a_pitch, b, b_pitch);
          }
        }
        if (is_one_group && !product.accumulate) {
          add_scaled<false>(sums, x, part, factors, b_pitch, c, c_pitch);
        } else {
          add_scaled<true>(sums, x, part, factors, b_pitch, c, c_pitch);
        }
      }
      x += interleaved;
      factors += 2 * dot_tile_columns;
    }
  }

 private:
  static HWY_INLINE Integers correction(const ActivationGroup& x, int part) {
    return hn::Set(i32, Kind == Grouping::offset ? 0 : x.corrections[part]);
  }

  template <int Vectors>
  static HWY_INLINE void add_step(Sum (&sums)[dot_rows][Vectors], const std::int8_t* a,
                                  std::int64_t a_pitch, const Word* b, std::int64_t b_pitch) {
    Words codes[Vectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      codes[vector] = read(u32, in_tiles(b, b_pitch, vector));
    }
#pragma GCC unroll 8
    for (int row = 0; row < dot_rows; ++row) {
      const Words activations = broadcast_word(a + row * a_pitch);
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector].add(codes[vector], activations);
      }
    }
  }

  template <bool Accumulates, int Vectors>
  static HWY_INLINE void add_scaled(const Sum (&sums)[dot_rows][Vectors], const ActivationGroup* x,
                                    int part, const Word* factors, std::int64_t b_pitch, float* c,
                                    std::int64_t c_pitch) {
    Floats scales[Vectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      scales[vector] = read(f32, in_tiles(factors + part * dot_tile_columns, b_pitch, vector));
    }
#pragma GCC unroll 8
    for (int row = 0; row < dot_rows; ++row, c += c_pitch) {
      // As in `store_sums`.
      asm("" : "+r"(c));
      const Floats scale = splat(x[row].scale);
      const Integers first = correction(x[row], part);
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        Floats total = hn::MulAdd(sums[row][vector].total(first) * scales[vector], scale,
                                  Accumulates ? read(f32, c + vector * lanes) : hn::Zero(f32));
        if constexpr (Kind == Grouping::offset) {
          const Floats offsets = read(f32, in_tiles(factors + dot_tile_columns, b_pitch, vector));
          total = hn::NegMulAdd(offsets, splat(x[row].sum), total);
        }
        write(total, c + vector * lanes);
      }
    }
  }
};

template <bool Quads, WeightFormat Format, Grouping Kind = grouping_of<Format>>
constexpr Int8Method int8_method() {
  using Weights = CodesFor<Format, Quads>;
  // Formats share a microkernel wherever their number of bits makes no difference.
  constexpr int bits = Quads ? 8 : (Weights::bits + 1) / 2 * 2;
  return {.kernel = vector_microkernel(slice_columns),
          .grouping = Kind,
          .zero = Weights::zero,
          .pack = pack_codes<Format, Weights>,
          .quantize = quantize_row<Kind>,
          .multiply = for_each_register_tile<Int8Tile<Quads, bits, Kind>, Int8Product>};
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
