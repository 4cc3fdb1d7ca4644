// Decodes one lane's part of a block of quantized weights, as ir/quantized.hpp lays them out. Lane
// 4 r + g has group g of the rows r and r + 8, which are `row` 0 and 1 here. A block may lie in
// global or in shared memory, aligned to 16 bytes.
#pragma once

#include "common.cuh"

namespace tenslet::quantized {

inline constexpr int tile_rows = 16;
inline constexpr int slice_columns = 128;
inline constexpr int group_columns = 32;
/// A word has the codes of four columns, a byte each.
inline constexpr int word_columns = 4;
inline constexpr int group_words = group_columns / word_columns;
inline constexpr int half_words = group_words / 2;

/// As `ir::quantized::Scaling`.
enum class Scaling { symmetric, offset, zero_point, two_level, two_level_symmetric };

/// As `ir::quantized::Layout`.
template <int code_bits, Scaling how>
struct Format {
  static constexpr int bits = code_bits;
  static constexpr Scaling scaling = how;
  static constexpr bool has_offset = how == Scaling::offset || how == Scaling::two_level;
  static constexpr int middle_code = 1 << (bits - 1);

  static constexpr int high_bits_at = tile_rows * slice_columns / 2;
  static constexpr int scales_at = tile_rows * slice_columns / 8 * bits;
  static constexpr int extras_at = scales_at + 128;
  static constexpr int block_bytes = extras_at + (how == Scaling::symmetric             ? 0
                                                  : how == Scaling::offset              ? 128
                                                  : how == Scaling::two_level_symmetric ? 32
                                                                                        : 64);
};

template <class T>
TS_DEVICE T load(const u8* from) {
  return *reinterpret_cast<const T*>(from);
}

/// The codes of `count` of a lane's eight words, from `first` on, which is a multiple of `count`.
template <class Format, int count = group_words>
class Codes {
 public:
  TS_DEVICE Codes(const u8* block, int lane, int first = 0) : shift_(extra_bits * first % 4) {
    const u8* own = block + first / half_words * half_bytes + lane * 16 + first % half_words * 4;
#pragma unroll
    for (int half = 0; half < halves; ++half) {
      low_[half] = load<Words>(own + half * half_bytes);
      if constexpr (is_bytes) {
        high_[half] = load<Words>(own + Format::high_bits_at + half * half_bytes);
      }
    }
    if constexpr (extra_bits > 0) {
      const int word = lane * 2 * extra_bits + extra_bits * first / 4;
      high_[0] = load<HighWords>(block + Format::high_bits_at + word * 4);
    }
  }

  /// Four unsigned bytes: the row's codes in the columns from 4 * (first + at) on.
  TS_DEVICE u32 word(int row, int at) const {
    if constexpr (is_bytes) {
      return row == 0 ? low(at) : high_[at / half_words][at % half_words];
    } else {
      const u32 nibbles = (row == 0 ? low(at) : low(at) >> 4) & 0x0f0f0f0f;
      if constexpr (extra_bits == 0) return nibbles;
      constexpr u32 mask = ((1U << extra_bits) - 1) * 0x10101010;
      const u32 high = high_[0][extra_bits * at / 4];
      const int shift = shift_ + extra_bits * at % 4;
      return nibbles | ((row == 0 ? high << (4 - shift) : high >> shift) & mask);
    }
  }

  /// The word as it is stored. Under 8 bits, it has both rows' low four bits.
  TS_DEVICE u32 low(int at) const { return low_[at / half_words][at % half_words]; }

 private:
  static constexpr bool is_bytes = Format::bits == 8;
  static constexpr int extra_bits = is_bytes ? 0 : Format::bits - 4;
  static constexpr int halves = ceil_div(count, half_words);
  static constexpr int half_bytes = warp_size * 16;
  using Words = Vector<u32, count / halves>;
  using HighWords =
      Vector<u32, is_bytes ? count / halves : at_least_one<ceil_div(extra_bits* count, 4)>>;

  Words low_[halves];
  HighWords high_[is_bytes ? halves : 1];
  int shift_;
};

/// A weight is scale * (code - zero_point) + offset. The first two are exact.
struct Group {
  float scale;
  int zero_point;
  /// Zero unless `Format::has_offset`.
  float offset;
};

/// The scales of a lane's group.
template <class Format>
class Scales {
 public:
  /// Whether the two halves of a group differ.
  static constexpr bool has_halves = Format::scaling == Scaling::two_level_symmetric;

  TS_DEVICE Scales(const u8* block, int lane)
      : own_(load<u32>(block + Format::scales_at + lane * 4)) {
    const u8* extras = block + Format::extras_at;
    if constexpr (scaling == Scaling::offset) {
      extras_[0] = load<u32>(extras + lane * 4);
    } else if constexpr (scaling == Scaling::zero_point) {
      extras_[0] = load<u16>(extras + lane * 2);
    } else if constexpr (scaling == Scaling::two_level) {
      extras_ = load<Vector<u32, 2>>(extras + lane / 4 * 8);
    } else if constexpr (scaling == Scaling::two_level_symmetric) {
      extras_[0] = load<u32>(extras + lane / 4 * 4);
    }
  }

  /// `half` says which 16 of the group's columns.
  TS_DEVICE Group group(int row, int half) const {
    if constexpr (scaling == Scaling::symmetric) {
      return {half_of(own_, row), Format::middle_code, 0};
    } else if constexpr (scaling == Scaling::offset) {
      return {half_of(own_, row), 0, half_of(extras_[0], row)};
    } else if constexpr (scaling == Scaling::zero_point) {
      return {half_of(own_, row), static_cast<int>(extras_[0] >> 8 * row & 0xff), 0};
    } else if constexpr (scaling == Scaling::two_level) {
      const u32 factors = row == 0 ? +extras_[0] : +extras_[1];
      return {half_of(factors, 0) * byte_of(own_, 2 * row, 0), 0,
              -half_of(factors, 1) * byte_of(own_, 2 * row + 1, 0)};
    } else {
      const float scale = byte_of(own_ ^ 0x80808080, 2 * row + half, 128);
      return {half_of(extras_[0], row) * scale, Format::middle_code, 0};
    }
  }

  /// The weight whose code is byte `at` of the word.
  TS_DEVICE static float weight(const Group& group, u32 word, int at) {
    const float code = byte_of(word, at, group.zero_point);
    return Format::has_offset ? fmaf(group.scale, code, group.offset) : group.scale * code;
  }

 private:
  static constexpr Scaling scaling = Format::scaling;

  TS_DEVICE static float half_of(u32 pair, int at) {
    return to_float(f16{static_cast<u16>(pair >> 16 * at)});
  }

  /// An unsigned byte less `zero`, by way of the float 2^23 + byte, since conversions are slow.
  TS_DEVICE static float byte_of(u32 word, int at, int zero) {
    constexpr u32 two_to_23 = 0x4b000000;
    return __uint_as_float(__byte_perm(two_to_23, word, 0x3214 + at)) -
           __uint_as_float(two_to_23 + zero);
  }

  u32 own_;
  Vector<u32, 2> extras_;
};

}  // namespace tenslet::quantized
