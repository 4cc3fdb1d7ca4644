// Products with few rows. They read b once, where it lies, along whichever side is contiguous.
#if defined(TENSLET_CPU_SKINNY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_SKINNY_INL
#undef TENSLET_CPU_SKINNY_INL
#else
#define TENSLET_CPU_SKINNY_INL
#endif

#include "backends/cpu/simd/transfer-inl.hpp"
#include "base/arithmetic.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

/// How many columns of b are read side by side.
constexpr int dot_columns = 4;

/// How many bytes after each element of b lies the one to prefetch, by default `elements` on.
inline std::uintptr_t lookahead(const SkinnyProduct& product, std::int64_t elements) {
  if (product.next == nullptr) return elements * size_of(product.b.dtype);
  return reinterpret_cast<std::uintptr_t>(product.next) -
         reinterpret_cast<std::uintptr_t>(product.b.data);
}

HWY_INLINE void prefetch_after(const void* element, std::uintptr_t bytes) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(element) + bytes), 0, 2);
}

/// Dot products of a few rows with a few columns. A ragged tile repeats its last column.
template <int Rows, class Format>
HWY_NOINLINE void multiply_dots(const SkinnyProduct& product, Matrix<Format> b,
                                std::int64_t first_row, std::int64_t first_column) {
  const std::int64_t columns =
      std::min<std::int64_t>(dot_columns, product.b.columns - first_column);
  const std::int64_t a_pitch = product.a_pitch;
  const float* const a = product.a + first_row * a_pitch;
  const std::uintptr_t ahead = lookahead(product, dot_columns * b.column_stride);
  const typename Format::Stored* b_columns[dot_columns];
  Floats sums[Rows * dot_columns];
#pragma GCC unroll 4
  for (std::int64_t column = 0; column < dot_columns; ++column) {
    b_columns[column] = b.at(0, first_column + std::min(column, columns - 1));
  }
#pragma GCC unroll 16
  for (int at = 0; at < Rows * dot_columns; ++at) sums[at] = hn::Zero(f32);

  for_each_vector(product.b.rows, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    Floats a_part[Rows];
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) a_part[row] = read(f32, a + row * a_pitch + at, width);
#pragma GCC unroll 4
    for (int column = 0; column < dot_columns; ++column) {
      const Floats b_part = hn::BitCast(f32, b.get(u32, b_columns[column] + at, width));
      prefetch_after(b_columns[column] + at, ahead);
#pragma GCC unroll 4
      for (int row = 0; row < Rows; ++row) {
        Floats& sum = sums[row * dot_columns + column];
        sum = hn::MulAdd(a_part[row], b_part, sum);
      }
    }
  });

  float dots[round_up(std::int64_t{Rows} * dot_columns, lanes)];
  write_sums_of_lanes(sums, dots);
  for (std::int64_t row = 0; row < Rows; ++row) {
    float* const c = product.c + (first_row + row) * product.c_pitch + first_column;
    for (std::int64_t column = 0; column < columns; ++column) {
      const float dot = dots[row * dot_columns + column];
      c[column] = product.accumulate ? c[column] + dot : dot;
    }
  }
}

template <class Format>
void multiply_by_columns(const SkinnyProduct& product, Matrix<Format> b) {
  constexpr int most_rows = has_32_registers ? 4 : 2;
  for (std::int64_t column = 0; column < product.b.columns; column += dot_columns) {
    std::int64_t row = 0;
    for (; row + most_rows <= product.rows; row += most_rows) {
      multiply_dots<most_rows>(product, b, row, column);
    }
    for (; row + 2 <= product.rows; row += 2) multiply_dots<2>(product, b, row, column);
    if (row < product.rows) multiply_dots<1>(product, b, row, column);
  }
}

/// Adds to c the part of the product that comes from `Depth` rows of b, read side by side.
template <int Depth, class Format>
HWY_NOINLINE void add_rows(const SkinnyProduct product, Matrix<Format> b, std::int64_t first) {
  const std::uintptr_t ahead = lookahead(product, Depth * b.row_stride);
  for_each_vector(product.b.columns, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    Floats b_part[Depth];
#pragma GCC unroll 8
    for (int step = 0; step < Depth; ++step) {
      const auto* const elements = b.at(first + step, 0) + at;
      b_part[step] = hn::BitCast(f32, b.get(u32, elements, width));
      prefetch_after(elements, ahead);
    }
    for (std::int64_t row = 0; row < product.rows; ++row) {
      const float* const a = product.a + row * product.a_pitch + first;
      Floats sum = hn::Zero(f32);
#pragma GCC unroll 8
      for (int step = 0; step < Depth; ++step) sum = hn::MulAdd(splat(a[step]), b_part[step], sum);
      float* const c = product.c + row * product.c_pitch + at;
      write(first == 0 && !product.accumulate ? sum : read(f32, c) + sum, c);
    }
  });
}

template <class Format>
void multiply_by_rows(const SkinnyProduct& product, Matrix<Format> b) {
  constexpr int depth = 8;
  std::int64_t first = 0;
  for (; first + depth <= product.b.rows; first += depth) add_rows<depth>(product, b, first);
  for (; first < product.b.rows; ++first) add_rows<1>(product, b, first);
}

inline void multiply_skinny(const SkinnyProduct& product) {
  with_matrix(product.b, [&]<class Format>(Matrix<Format> b) {
    if constexpr (!std::is_same_v<Format, BoolFormat>) {
      (b.row_stride == 1 ? multiply_by_columns<Format> : multiply_by_rows<Format>)(product, b);
    }
  });
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
