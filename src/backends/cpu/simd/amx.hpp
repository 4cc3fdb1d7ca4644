// The microkernels for Intel's AMX, which Highway does not cover.
//
// A tile register holds 16 rows of 64 bytes. Four hold a block of 32 by 32 sums, two hold rows of a
// and two hold tiles of b, so each step along the depth is four loads and four multiplications.
// `Unit` gives the instructions, so that tests can emulate them.
#pragma once

#include <cstdint>
#include <cstring>

#include "backends/cpu/simd/dot_routines.hpp"
#include "backends/cpu/simd/prefetcher.hpp"

namespace tenslet::cpu::amx {

inline constexpr std::int64_t tile_size = 16;
inline constexpr std::int64_t row_bytes = 64;
/// Sums are in registers 0 to 3, by rows.
inline constexpr int first_a = 4;
inline constexpr int first_b = 6;

/// A block of `Rows` by `Columns` tiles of a product.
template <class Unit, int Rows, int Columns>
struct Block {
  /// Calls `body.template operator()<Register>(row, column)` for each tile of sums.
  template <class Body>
  static void for_each_tile(const Body& body) {
    body.template operator()<0>(0, 0);
    if constexpr (Columns == 2) body.template operator()<1>(0, tile_size);
    if constexpr (Rows == 2) body.template operator()<2>(tile_size, 0);
    if constexpr (Rows == 2 && Columns == 2) body.template operator()<3>(tile_size, tile_size);
  }

  static void clear() {
    for_each_tile([]<int Tile>(std::int64_t, std::int64_t) { Unit::template zero<Tile>(); });
  }

  static void store(void* to, std::int64_t pitch) {
    for_each_tile([&]<int Tile>(std::int64_t row, std::int64_t column) {
      Unit::template store<Tile>(static_cast<Word*>(to) + row * pitch + column, 4 * pitch);
    });
  }

  /// Tile registers are not renamed, so each load comes as late as it can. b streams from the L2
  /// cache, past the rows of a in the L1.
  template <class Element>
  static void add_products(const DotProduct<Element>& product, std::int64_t top,
                           std::int64_t column, Prefetcher& prefetcher) {
    constexpr std::int64_t step = row_bytes / sizeof(Element);
    const std::int64_t a_pitch = product.a_pitch;
    const std::int64_t a_stride = a_pitch * std::int64_t{sizeof(Element)};
    const std::int64_t b_pitch = product.b_pitch;
    const Element* a = product.a + top * a_pitch;
    const Word* b = product.b + column / tile_size * b_pitch;
    for (std::int64_t left = product.depth; left > 0; left -= step) {
      Unit::template load<first_a>(a, a_stride);
      Unit::template stream<first_b>(b, row_bytes);
      Unit::template multiply<Element, 0, first_a, first_b>();
      if constexpr (Columns == 2) {
        Unit::template stream<first_b + 1>(b + b_pitch, row_bytes);
        Unit::template multiply<Element, 1, first_a, first_b + 1>();
      }
      if constexpr (Rows == 2) {
        Unit::template load<first_a + 1>(a + tile_size * a_pitch, a_stride);
        Unit::template multiply<Element, 2, first_a + 1, first_b>();
        if constexpr (Columns == 2) Unit::template multiply<Element, 3, first_a + 1, first_b + 1>();
      }
      // Claiming would bring them into the L1 cache, which a strip's outputs could fill.
      prefetcher.fetch</*ClaimsOutputs=*/false>(6);
      a += step;
      b += tile_size * tile_size;
    }
  }

  static void multiply(const Bf16Product& product, std::int64_t top, std::int64_t left,
                       Prefetcher& prefetcher) {
    const std::int64_t pitch = product.c_pitch;
    float* const c = product.c + top * pitch + left;
    if (product.accumulate) {
      for_each_tile([&]<int Tile>(std::int64_t row, std::int64_t column) {
        Unit::template load<Tile>(c + row * pitch + column, 4 * pitch);
      });
    } else {
      clear();
    }
    add_products(product, top, left, prefetcher);
    store(c, pitch);
  }

  /// For `Grouping::channel`, where a row has one group.
  static void multiply(const Int8Product& product, std::int64_t top, std::int64_t left,
                       Prefetcher& prefetcher) {
    using Integers = std::int32_t __attribute__((vector_size(row_bytes)));
    using Floats = float __attribute__((vector_size(row_bytes)));
    alignas(row_bytes) Integers sums[Rows * tile_size][Columns];
    clear();
    add_products<std::int8_t>(product, top, left, prefetcher);
    store(sums, Columns * tile_size);

    const Word* const factors =
        product.b + left / tile_size * product.b_pitch + product.depth / 4 * tile_size;
    Floats scales[Columns];
    for (int tile = 0; tile < Columns; ++tile) {
      std::memcpy(&scales[tile], factors + tile * product.b_pitch, row_bytes);
    }
    const bool accumulate = product.accumulate;
    const std::int64_t pitch = product.c_pitch;
    const ActivationGroup* const groups = product.groups + top;
    float* c = product.c + top * pitch + left;
    for (std::int64_t row = 0; row < Rows * tile_size; ++row, c += pitch) {
      const ActivationGroup x = groups[row];
#pragma GCC unroll 2
      for (int tile = 0; tile < Columns; ++tile) {
        Floats total{};
        if (accumulate) std::memcpy(&total, c + tile * tile_size, row_bytes);
        const Floats sum = __builtin_convertvector(sums[row][tile] + x.corrections[0], Floats);
        total += sum * scales[tile] * x.scale;
        std::memcpy(c + tile * tile_size, &total, row_bytes);
      }
    }
  }
};

template <class Unit, class AnyProduct>
[[gnu::target("avx512f"), gnu::flatten]] void multiply(const AnyProduct& product) {
  Prefetcher prefetcher(product.ahead);
  for (std::int64_t top = 0; top < product.rows; top += 2 * tile_size) {
    const bool is_tall = product.rows - top > tile_size;
    for (std::int64_t left = 0; left < product.columns; left += 2 * tile_size) {
      const bool is_wide = product.columns - left > tile_size;
      if (is_tall && is_wide) Block<Unit, 2, 2>::multiply(product, top, left, prefetcher);
      if (is_tall && !is_wide) Block<Unit, 2, 1>::multiply(product, top, left, prefetcher);
      if (!is_tall && is_wide) Block<Unit, 1, 2>::multiply(product, top, left, prefetcher);
      if (!is_tall && !is_wide) Block<Unit, 1, 1>::multiply(product, top, left, prefetcher);
    }
  }
}

/// The routines of AVX-512 with VNNI and bfloat16, with AMX's microkernels in the place of theirs.
template <class Unit>
const Routines& extend(const Routines& vectors, const char* name) {
  const auto microkernel = [](std::int64_t depth_unit) {
    return Microkernel{2 * tile_size, 2 * tile_size, tile_size,
                       depth_unit,    Unit::claim,   Unit::release};
  };
  static const Bf16Routines pairs = [&] {
    Bf16Routines table = *vectors.bf16_dots;
    table.kernel = microkernel(row_bytes / 2);
    table.multiply = multiply<Unit, Bf16Product>;
    table.outruns_groups = true;
    return table;
  }();
  static const Int8Routines bytes = [&] {
    Int8Routines table = *vectors.int8_dots;
    table.per_channel.kernel = microkernel(table.per_channel.kernel.depth_unit);
    table.per_channel.multiply = multiply<Unit, Int8Product>;
    return table;
  }();
  static const Routines routines = vectors.with_dots(name, &bytes, &pairs);
  return routines;
}

/// `extend` for the processor's own AMX. Null if it has none, or the system refuses its use.
const Routines* routines(const Routines& vectors);

}  // namespace tenslet::cpu::amx
