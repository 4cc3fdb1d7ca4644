// Reads the blocks of ir/quantized.hpp. A vector holds consecutive words of codes, as they lie.
#if defined(TENSLET_CPU_QUANTIZED_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_QUANTIZED_BLOCKS_INL
#undef TENSLET_CPU_QUANTIZED_BLOCKS_INL
#else
#define TENSLET_CPU_QUANTIZED_BLOCKS_INL
#endif

#include <array>

#include "backends/cpu/simd/quantized_routines.hpp"
#include "backends/cpu/simd/transfer-inl.hpp"
#include "ir/quantized.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

using ir::quantized::group_columns;
using ir::quantized::Scaling;
using ir::quantized::slice_columns;

/// Rows r and r + 8 of a block are a pair. Each half of the groups has, for each pair, 4 words of
/// codes for each of 4 groups. So word n of a half is of pair n / 16, and of group n / 4 % 4.
constexpr std::int64_t row_pairs = ir::quantized::tile_rows / 2;
constexpr std::int64_t half_columns = group_columns / 2;
constexpr std::int64_t pair_words = 16;
constexpr std::int64_t word_bytes = sizeof(Word);

/// A vector whose lane i is `Value(i)`.
template <auto Value>
HWY_INLINE Words lanes_of() {
  static constexpr auto values = [] {
    std::array<Word, lanes> result{};
    for (std::int64_t lane = 0; lane < lanes; ++lane) result[lane] = static_cast<Word>(Value(lane));
    return result;
  }();
  return read(u32, values.data());
}

/// Lane i gets `table[Position(first + i)]`, for a `first` that starts a vector. Every vector must
/// have the same pattern, within a vector's worth of the table. All of that is read.
template <auto Position, class Tag>
HWY_INLINE hn::Vec<Tag> spread(Tag tag, const void* table, std::int64_t first) {
  const auto* const start = static_cast<const std::byte*>(table) + Position(first) * word_bytes;
  return hn::TableLookupLanes(read(tag, start), hn::IndicesFromVec(tag, lanes_of<Position>()));
}

HWY_INLINE Floats read_halves(const std::byte* from, std::int64_t first) {
  const auto halves = read(Narrow<std::uint16_t, Words>(), from + 2 * first);
  return hn::BitCast(f32, Float16Format::widen(halves));
}

template <class Byte>
HWY_INLINE Floats read_bytes(const void* from, std::int64_t first) {
  const auto bytes = read(Narrow<Byte, Words>(), static_cast<const Byte*>(from) + first);
  return hn::ConvertTo(f32, hn::PromoteTo(i32, bytes));
}

/// The highest bits of each 16-bit half of a word, moved to the bottom of that half.
template <int Bits>
HWY_INLINE Words top_of_halves(Words words) {
#if HWY_TARGET == HWY_SCALAR
  return hn::And(hn::ShiftRight<16 - Bits>(words), hn::Set(u32, 0x10001 * ((1 << Bits) - 1)));
#else
  const hn::Repartition<std::uint16_t, decltype(u32)> u16;
  return hn::BitCast(u32, hn::ShiftRight<16 - Bits>(hn::BitCast(u16, words)));
#endif
}

/// One block, with its scales as floats. A weight is scale * (code - zero), or with offsets
/// scale * code + offset. In every format those products are exact.
template <WeightFormat Format>
class Block {
  static constexpr ir::quantized::Layout layout = ir::quantized::layout_of(Format);
  static constexpr Scaling scaling = layout.scaling;
  static constexpr std::int64_t high_bits = layout.bits - 4;

 public:
  static constexpr std::int64_t bytes = layout.block_bytes();
  static constexpr bool scales_each_half = scaling == Scaling::two_level_symmetric;
  static constexpr bool has_offsets = scaling != Scaling::symmetric && !scales_each_half;
  static constexpr int zero = has_offsets ? 0 : 1 << (layout.bits - 1);

  HWY_INLINE void open(const std::byte* data) {
    data_ = data;
    const std::byte* const scales = data + layout.scales_at();
    const std::byte* const extras = data + layout.extras_at();
    if constexpr (has_two_levels) {
      using Byte = std::conditional_t<has_offsets, std::uint8_t, std::int8_t>;
#pragma GCC unroll 16
      for (std::int64_t at = 0; at < factor_count; at += lanes) {
        const std::int64_t first = outer_position(at);
        const Words picks =
            lanes_of<outer_position>() + hn::Set(u32, static_cast<Word>(first % lanes));
        const Floats outer = hn::TableLookupLanes(read_halves(extras, first - first % lanes),
                                                  hn::IndicesFromVec(f32, picks));
        write(read_bytes<Byte>(scales, at) * outer, factors_ + at);
      }
    } else {
#pragma GCC unroll 8
      for (std::int64_t at = 0; at < row_groups; at += lanes) {
        const Floats scale = read_halves(scales, at);
        write(scale, factors_ + at);
        if constexpr (scaling == Scaling::offset) {
          write(hn::Neg(read_halves(extras, at)), factors_ + row_groups + at);
        } else if constexpr (scaling == Scaling::zero_point) {
          write(scale * read_bytes<std::uint8_t>(extras, at), factors_ + row_groups + at);
        }
      }
    }
    write(hn::Zero(f32), factors_ + factor_count);
  }

  /// The codes in a vector of words from number `word` of a half, as a byte each, for the lower and
  /// the upper rows of the pairs.
  HWY_INLINE void codes(std::int64_t half, std::int64_t word, Words (&rows)[2]) const {
    const std::byte* const low = low_bits(half, word);
    if constexpr (layout.bits == 8) {
      rows[0] = read(u32, low);
      rows[1] = read(u32, low + layout.high_bits_at);
    } else {
      const Words nibbles = read(u32, low);
      rows[0] = hn::And(nibbles, hn::Set(u32, 0x0F0F0F0F));
      rows[1] = hn::And(hn::ShiftRight<4>(nibbles), hn::Set(u32, 0x0F0F0F0F));
    }
    if constexpr (high_bits == 1 || high_bits == 2) {
      const std::byte* const high = data_ + layout.high_bits_at + half * high_bits * word_bytes;
      const Words shifts =
          lanes_of<high_shift>() + hn::Set(u32, static_cast<Word>(high_shift(word)));
      const Words bits = spread<high_position>(u32, high, word) >> shifts;
      const Words mask = hn::Set(u32, 0x10101010 * ((1 << high_bits) - 1));
      rows[0] = hn::OrAnd(rows[0], hn::ShiftLeft<4>(bits), mask);
      rows[1] = hn::OrAnd(rows[1], bits, mask);
    }
  }

  /// The same codes in 16 bits each. For each row, bytes 0 and 2 of a word, then bytes 1 and 3.
  HWY_INLINE void code_pairs(std::int64_t half, std::int64_t word, Words (&rows)[2][2]) const {
    if constexpr (layout.bits == 4) {
      const Words nibbles = read(u32, low_bits(half, word));
      const Words mask = hn::Set(u32, 0x000F000F);
      rows[0][0] = hn::And(nibbles, mask);
      rows[1][0] = hn::And(hn::ShiftRight<4>(nibbles), mask);
      rows[0][1] = hn::And(hn::ShiftRight<8>(nibbles), mask);
      rows[1][1] = top_of_halves<4>(nibbles);
    } else {
      Words whole[2];
      codes(half, word, whole);
#pragma GCC unroll 2
      for (int row = 0; row < 2; ++row) {
        rows[row][0] = hn::And(whole[row], hn::Set(u32, 0x00FF00FF));
        rows[row][1] = top_of_halves<8>(whole[row]);
      }
    }
  }

  /// For row `row` of a pair, these give what belongs to each word of such a vector.
  HWY_INLINE Floats scales(std::int64_t row, std::int64_t half, std::int64_t word) const {
    return spread<factor_position>(f32, scale_table(row, half), word);
  }
  HWY_INLINE Floats negated_offsets(std::int64_t row, std::int64_t word) const {
    return spread<factor_position>(f32, offset_table(row), word);
  }

  /// The weights that some codes of that word's group stand for.
  HWY_INLINE Floats values(Floats codes, std::int64_t row, std::int64_t half,
                           std::int64_t word) const {
    const Floats scale = splat(scale_table(row, half)[factor_position(word)]);
    if constexpr (has_offsets) {
      return hn::MulSub(scale, codes, splat(offset_table(row)[factor_position(word)]));
    }
    return scale * (codes - splat(float{zero}));
  }

 private:
  static constexpr bool has_two_levels = scaling == Scaling::two_level || scales_each_half;
  static constexpr std::int64_t row_groups = 2 * row_pairs * slice_columns / group_columns;
  static constexpr std::int64_t factor_count = (scaling == Scaling::symmetric ? 1 : 2) * row_groups;
  /// With two levels, the two factors of a row's group are neighbours.
  static constexpr std::int64_t row_factors = has_two_levels ? 2 : 1;

  static constexpr std::int64_t factor_position(std::int64_t word) {
    return word / 4 * 2 * row_factors;
  }
  /// With two levels, there is a float16 for each row, and with offsets a second.
  static constexpr std::int64_t outer_position(std::int64_t factor) {
    return (factor / 16 * 4 + factor % 4) / (has_offsets ? 1 : 2);
  }
  static constexpr std::int64_t high_position(std::int64_t word) {
    return word / 4 * 2 * high_bits + word % 4 * high_bits / 4;
  }
  static constexpr std::int64_t high_shift(std::int64_t word) { return word * high_bits % 4; }

  const std::byte* low_bits(std::int64_t half, std::int64_t word) const {
    return data_ + (half * row_pairs * pair_words + word) * word_bytes;
  }
  const float* scale_table(std::int64_t row, std::int64_t half) const {
    return factors_ + row * row_factors + (scales_each_half ? half : 0);
  }
  const float* offset_table(std::int64_t row) const {
    return scale_table(row, 0) + (has_two_levels ? 1 : row_groups);
  }

  const std::byte* data_;
  /// The scales and the negated offsets, in the block's own order. `spread` reads past them.
  HWY_ALIGN float factors_[factor_count + lanes];
};

template <WeightFormat Format>
void unpack(Blocks blocks, std::int64_t first, std::int64_t last, float* to, std::int64_t pitch) {
  for (std::int64_t slice = 0; slice < blocks.count; ++slice) {
    Block<Format> block;
    block.open(blocks.data + slice * Block<Format>::bytes);
    for (std::int64_t row = first; row < last; ++row) {
      const std::int64_t pair = row % row_pairs;
      const std::int64_t upper = row / row_pairs;
      float* const weights = to + (row - first) * pitch + slice * slice_columns;
      for (std::int64_t half = 0; half < 2; ++half) {
        Word codes[pair_words];
        for (std::int64_t word = 0; word < pair_words; word += lanes) {
          Words rows[2];
          block.codes(half, pair * pair_words + word, rows);
          write(upper == 1 ? rows[1] : rows[0], codes + word);
        }
#pragma GCC unroll 8
        for (std::int64_t code = 0; code < pair_words * word_bytes; code += lanes) {
          const std::int64_t word = pair * pair_words + code / word_bytes;
          const std::int64_t group = code / half_columns;
          write(block.values(read_bytes<std::uint8_t>(codes, code), upper, half, word),
                weights + group * group_columns + half * half_columns + code % half_columns);
        }
      }
    }
  }
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
