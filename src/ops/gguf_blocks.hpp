// The blocks in which a GGUF file stores a row of quantized weights. Each format can `read` one
// group of 32 weights from a block, and `write` one into a block that started as zeros.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace tenslet::ops::gguf {

static_assert(std::endian::native == std::endian::little);

/// Sixteen bytes, which shifts and masks work on four at a time.
using Words = std::uint32_t __attribute__((vector_size(16)));

/// The lowest `bits` of each byte of a word.
constexpr std::uint32_t byte_mask(int bits) { return ((1U << bits) - 1) * 0x01010101U; }

template <class Value>
Value load(const std::uint8_t* bytes) {
  Value value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class Value>
void store(std::uint8_t* bytes, Value value) {
  std::memcpy(bytes, &value, sizeof value);
}

/// The field of `bits` that starts at bit `shift`, in each of 16 bytes.
inline Words load_field(const std::uint8_t* bytes, std::int64_t shift, int bits) {
  return load<Words>(bytes) >> static_cast<std::uint32_t>(shift) & byte_mask(bits);
}

inline void store_field(std::uint8_t* bytes, std::int64_t shift, int bits, Words field) {
  store(bytes, load<Words>(bytes) | (field & byte_mask(bits)) << static_cast<std::uint32_t>(shift));
}

/// 32 weights of one row.
struct Group {
  /// A byte for each weight's unsigned code.
  std::array<Words, 2> codes{};
  /// Its bytes in sections 3 and 4 of the layout in ir/quantized.hpp.
  std::uint16_t scale = 0;
  std::uint32_t extra = 0;
};

/// Q4_0, Q4_1, Q5_0 and Q5_1: an f16 scale, perhaps an f16 offset, with 5 bits a word of the
/// highest ones, and 16 bytes that have columns i and i + 16 in their nibbles.
template <int bits, bool has_offset>
struct NibbleBlock {
  static constexpr std::int64_t groups = 1;
  static constexpr std::int64_t high_at = has_offset ? 4 : 2;
  static constexpr std::int64_t low_at = high_at + (bits == 5 ? 4 : 0);
  static constexpr std::int64_t bytes = low_at + 16;

  static Group read(const std::uint8_t* block, std::int64_t /*number*/) {
    Group group{{load_field(block + low_at, 0, 4), load_field(block + low_at, 4, 4)},
                load<std::uint16_t>(block)};
    if constexpr (has_offset) group.extra = load<std::uint16_t>(block + 2);
    if constexpr (bits == 5) {
      const auto high = load<std::uint32_t>(block + high_at);
      group.codes[0] |= spread(high) << 4;
      group.codes[1] |= spread(high >> 16) << 4;
    }
    return group;
  }

  static void write(std::uint8_t* block, std::int64_t /*number*/, const Group& group) {
    store(block, group.scale);
    if constexpr (has_offset) store(block + 2, static_cast<std::uint16_t>(group.extra));
    if constexpr (bits == 5) {
      store(block + high_at, collect(group.codes[0] >> 4) | collect(group.codes[1] >> 4) << 16);
    }
    store_field(block + low_at, 0, 4, group.codes[0]);
    store_field(block + low_at, 4, 4, group.codes[1]);
  }

  /// Bit i goes to the bottom of byte i. The product holds four copies of a nibble, 7 bits apart.
  static Words spread(std::uint32_t flags) {
    return (Words{flags, flags >> 4, flags >> 8, flags >> 12} & 15) * 0x00204081 & byte_mask(1);
  }

  static std::uint32_t collect(Words flags) {
    const Words nibbles = (flags & byte_mask(1)) * 0x01020408 >> 24;
    return nibbles[0] | nibbles[1] << 4 | nibbles[2] << 8 | nibbles[3] << 12;
  }
};

/// Q8_0: an f16 scale and 32 signed bytes.
struct ByteBlock {
  static constexpr std::int64_t groups = 1;
  static constexpr std::int64_t bytes = 34;
  static constexpr std::uint32_t signs = 0x80808080;

  static Group read(const std::uint8_t* block, std::int64_t /*number*/) {
    return {{load<Words>(block + 2) ^ signs, load<Words>(block + 18) ^ signs},
            load<std::uint16_t>(block)};
  }

  static void write(std::uint8_t* block, std::int64_t /*number*/, const Group& group) {
    store(block, group.scale);
    store(block + 2, group.codes[0] ^ signs);
    store(block + 18, group.codes[1] ^ signs);
  }
};

/// Q4_K and Q5_K: f16 d and dmin, and 12 bytes with a 6-bit scale and minimum for each group. With
/// 5 bits, 32 bytes follow whose bit i is the highest of group i. Then each 32 bytes have two
/// groups in their nibbles.
template <int bits>
struct TwoLevelBlock {
  static constexpr std::int64_t groups = 8;
  static constexpr std::int64_t high_at = 16;
  static constexpr std::int64_t low_at = bits == 5 ? 48 : 16;
  static constexpr std::int64_t bytes = low_at + 128;

  // Groups 0 to 3 have their scales in four bytes, and their minimums in the next four. Groups 4 to
  // 7 have their top two bits above those, and the rest in the nibbles of the last four bytes.

  static Group read(const std::uint8_t* block, std::int64_t number) {
    const std::uint8_t* packed = block + 4 + number % 4;
    const int both = packed[0] | packed[4] << 8;
    const int rest = (packed[8] | packed[8] << 4) & 0x0F0F;
    const int scale = number < 4 ? both & 0x3F3F : (both >> 2 & 0x3030) | rest;
    Group group{.scale = static_cast<std::uint16_t>(scale), .extra = load<std::uint32_t>(block)};
    for (std::int64_t half = 0; half < 2; ++half) {
      Words& codes = group.codes[half];
      codes = load_field(block + low_at + number / 2 * 32 + 16 * half, number % 2 * 4, 4);
      if constexpr (bits == 5) codes |= load_field(block + high_at + 16 * half, number, 1) << 4;
    }
    return group;
  }

  static void write(std::uint8_t* block, std::int64_t number, const Group& group) {
    store(block, group.extra);
    std::uint8_t* packed = block + 4 + number % 4;
    const int both = number < 4 ? group.scale & 0x3F3F : (group.scale & 0x3030) << 2;
    packed[0] |= static_cast<std::uint8_t>(both);
    packed[4] |= static_cast<std::uint8_t>(both >> 8);
    if (number >= 4) {
      packed[8] = static_cast<std::uint8_t>((group.scale & 0x0F) | (group.scale >> 4 & 0xF0));
    }
    for (std::int64_t half = 0; half < 2; ++half) {
      const Words codes = group.codes[half];
      store_field(block + low_at + number / 2 * 32 + 16 * half, number % 2 * 4, 4, codes);
      if constexpr (bits == 5) store_field(block + high_at + 16 * half, number, 1, codes >> 4);
    }
  }
};

/// Q6_K: the low four bits, where each 64 bytes have two groups in their lower nibbles and the next
/// two in their upper; the high two bits, of four groups to each 32 bytes; an int8 scale for each
/// 16 columns; and an f16 d.
struct SixBitBlock {
  static constexpr std::int64_t groups = 8;
  static constexpr std::int64_t scales_at = 192;
  static constexpr std::int64_t d_at = 208;
  static constexpr std::int64_t bytes = 210;

  static constexpr std::int64_t low_at(std::int64_t number) {
    return number / 4 * 64 + number % 2 * 32;
  }
  static constexpr std::int64_t high_at(std::int64_t number) { return 128 + number / 4 * 32; }

  static Group read(const std::uint8_t* block, std::int64_t number) {
    Group group{.scale = load<std::uint16_t>(block + scales_at + 2 * number),
                .extra = load<std::uint16_t>(block + d_at)};
    for (std::int64_t half = 0; half < 2; ++half) {
      group.codes[half] = load_field(block + low_at(number) + 16 * half, number % 4 / 2 * 4, 4) |
                          load_field(block + high_at(number) + 16 * half, number % 4 * 2, 2) << 4;
    }
    return group;
  }

  static void write(std::uint8_t* block, std::int64_t number, const Group& group) {
    store(block + scales_at + 2 * number, group.scale);
    store(block + d_at, static_cast<std::uint16_t>(group.extra));
    for (std::int64_t half = 0; half < 2; ++half) {
      const Words codes = group.codes[half];
      store_field(block + low_at(number) + 16 * half, number % 4 / 2 * 4, 4, codes);
      store_field(block + high_at(number) + 16 * half, number % 4 * 2, 2, codes >> 4);
    }
  }
};

}  // namespace tenslet::ops::gguf
