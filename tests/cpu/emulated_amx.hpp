// AMX's instructions as Intel's manual defines them, so that its microkernels are tested on any
// processor with AVX-512.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <gtest/gtest.h>

namespace tenslet::cpu {

class EmulatedAmx {
 public:
  /// The registers start as NaN, so that a sum which was never cleared shows.
  static void claim() {
    EXPECT_FALSE(is_claimed);
    is_claimed = true;
    std::memset(tiles.data(), 0xFF, sizeof(tiles));
  }

  static void release() { is_claimed = false; }

  template <int Number>
  static void zero() {
    tile(Number) = {};
  }

  template <int Number>
  static void load(const void* from, std::int64_t stride) {
    for (std::int64_t row = 0; row < size; ++row) {
      std::memcpy(&tile(Number)[row], static_cast<const char*>(from) + row * stride, sizeof(Row));
    }
  }

  template <int Number>
  static void stream(const void* from, std::int64_t stride) {
    load<Number>(from, stride);
  }

  template <int Number>
  static void store(void* to, std::int64_t stride) {
    for (std::int64_t row = 0; row < size; ++row) {
      std::memcpy(static_cast<char*>(to) + row * stride, &tile(Number)[row], sizeof(Row));
    }
  }

  template <class Element, int C, int A, int B>
  static void multiply() {
    static_assert(C != A && C != B && A != B);
    add_product<Element>(tile(C), tile(A), tile(B));
  }

 private:
  static constexpr std::int64_t size = 16;
  using Row = std::array<std::uint32_t, size>;
  using Tile = std::array<Row, size>;

  [[gnu::noinline]] static Tile& tile(int number) {
    EXPECT_TRUE(is_claimed) << "the processor would refuse this instruction";
    return tiles.at(number);
  }

  template <class Element>
  [[gnu::noinline]] static void add_product(Tile& c, const Tile& a, const Tile& b) {
    for (int row = 0; row < size; ++row) {
      for (int step = 0; step < size; ++step) {
        for (int column = 0; column < size; ++column) {
          c[row][column] = add_dot<Element>(c[row][column], a[row][step], b[step][column]);
        }
      }
    }
  }

  template <class Element>
  static std::uint32_t add_dot(std::uint32_t sum, std::uint32_t a, std::uint32_t b) {
    if constexpr (std::is_same_v<Element, std::int8_t>) {
      for (int shift = 0; shift < 32; shift += 8) {
        sum += static_cast<std::int8_t>(a >> shift) * static_cast<std::uint8_t>(b >> shift);
      }
      return sum;
    } else {
      const auto value = [](std::uint32_t bits) { return std::bit_cast<float>(bits); };
      return std::bit_cast<std::uint32_t>(value(sum) + value(a << 16) * value(b << 16) +
                                          value(a & 0xFFFF0000) * value(b & 0xFFFF0000));
    }
  }

  static inline thread_local std::array<Tile, 8> tiles;
  static inline thread_local bool is_claimed = false;
};

}  // namespace tenslet::cpu
