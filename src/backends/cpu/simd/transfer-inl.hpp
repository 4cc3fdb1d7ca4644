// Moves strided matrices of any loadable dtype to and from rows of an expression's values.
#if defined(TENSLET_CPU_TRANSFER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_TRANSFER_INL
#undef TENSLET_CPU_TRANSFER_INL
#else
#define TENSLET_CPU_TRANSFER_INL
#endif

#include <type_traits>

#include "backends/cpu/simd/vector-inl.hpp"
#include "ir/fp8.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

// A format converts between its `Stored` elements and 32-bit words, in vectors of any width.

template <class Stored, class Vector>
using Narrow = hn::Rebind<Stored, hn::DFromV<Vector>>;

/// Both take lanes whose values fit the narrower type.
template <class Vector>
HWY_INLINE auto extend(Vector stored) {
  return hn::PromoteTo(hn::Rebind<Word, hn::DFromV<Vector>>(), stored);
}

template <class Stored, class Vector>
HWY_INLINE auto truncate(Vector words) {
  const hn::RebindToSigned<hn::DFromV<Vector>> integers;
  return hn::DemoteTo(Narrow<Stored, Vector>(), hn::BitCast(integers, words));
}

struct WordFormat {
  using Stored = Word;

  template <class Vector>
  static HWY_INLINE Vector widen(Vector stored) {
    return stored;
  }

  template <class Vector>
  static HWY_INLINE Vector narrow(Vector words) {
    return words;
  }
};

struct BoolFormat {
  using Stored = std::uint8_t;

  /// A file may hold any byte in a bool.
  template <class Vector>
  static HWY_INLINE auto widen(Vector stored) {
    return extend(hn::Min(stored, hn::Set(hn::DFromV<Vector>(), 1)));
  }

  template <class Vector>
  static HWY_INLINE auto narrow(Vector words) {
    return truncate<Stored>(words);
  }
};

struct BFloat16Format {
  using Stored = std::uint16_t;

  template <class Vector>
  static HWY_INLINE auto widen(Vector stored) {
    return hn::ShiftLeft<16>(extend(stored));
  }

  template <class Vector>
  static HWY_INLINE auto narrow(Vector words) {
    const hn::DFromV<Vector> tag;
    const hn::RebindToFloat<decltype(tag)> floats;
    const Vector odd = hn::And(hn::ShiftRight<16>(words), hn::Set(tag, 1));
    const Vector rounded = words + hn::Set(tag, 0x7FFF) + odd;
    const Vector quiet = hn::Or(words, hn::Set(tag, 0x400000));
    const auto is_nan = hn::RebindMask(tag, hn::IsNaN(hn::BitCast(floats, words)));
    return truncate<Stored>(hn::ShiftRight<16>(hn::IfThenElse(is_nan, quiet, rounded)));
  }
};

/// Writes the upper halves of the lanes of two vectors.
HWY_INLINE void write_upper_halves(Words first, Words second, std::uint16_t* to) {
#if HWY_TARGET == HWY_SCALAR
  to[0] = static_cast<std::uint16_t>(hn::GetLane(first) >> 16);
  to[1] = static_cast<std::uint16_t>(hn::GetLane(second) >> 16);
#else
  const hn::Repartition<std::uint16_t, decltype(u32)> halves;
  write(hn::ConcatOdd(halves, hn::BitCast(halves, second), hn::BitCast(halves, first)), to);
#endif
}

/// Its upper half is what `BFloat16Format` narrows it to, which takes twice the instructions.
HWY_INLINE Words round_upper_half(Words words) {
  const Words bias = hn::IfThenElse(hn::TestBit(words, hn::Set(u32, 0x10000)), hn::Set(u32, 0x8000),
                                    hn::Set(u32, 0x7FFF));
  return hn::IfThenElse(hn::RebindMask(u32, hn::IsNaN(hn::BitCast(f32, words))),
                        words | hn::Set(u32, 0x400000), words + bias);
}

struct Float16Format {
  using Stored = std::uint16_t;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
  template <class Vector>
  static HWY_INLINE auto widen(Vector stored) {
    const auto halves = hn::BitCast(Narrow<hwy::float16_t, Vector>(), stored);
    return hn::BitCast(Narrow<Word, Vector>(), hn::PromoteTo(Narrow<float, Vector>(), halves));
  }

  template <class Vector>
  static HWY_INLINE auto narrow(Vector words) {
    const auto floats = hn::BitCast(Narrow<float, Vector>(), words);
    return hn::BitCast(Narrow<Stored, Vector>(),
                       hn::DemoteTo(Narrow<hwy::float16_t, Vector>(), floats));
  }
#else
  // Highway's own emulation truncates, and knows neither infinity nor NaN.

  template <class Vector>
  static HWY_INLINE auto widen(Vector stored) {
    const Narrow<Word, Vector> tag;
    const Narrow<float, Vector> floats;
    const auto bits = extend(stored);
    const auto magnitude = hn::And(bits, hn::Set(tag, 0x7FFF));
    const auto rebias = hn::Set(tag, (127 - 15) << 23);
    auto wide = hn::ShiftLeft<13>(magnitude) + rebias;
    wide = hn::IfThenElse(magnitude > hn::Set(tag, 0x7BFF), wide + rebias, wide);
    // The last bit of one half is worth 2^-24, as is that of a subnormal float16.
    const auto half = hn::Set(floats, 0.5F);
    const auto subnormal = hn::BitCast(floats, hn::BitCast(tag, half) + magnitude) - half;
    wide = hn::IfThenElse(magnitude < hn::Set(tag, 0x400), hn::BitCast(tag, subnormal), wide);
    return hn::Or(wide, hn::ShiftLeft<16>(bits - magnitude));
  }

  template <class Vector>
  static HWY_INLINE auto narrow(Vector words) {
    const hn::DFromV<Vector> tag;
    const Narrow<float, Vector> floats;
    const Vector magnitude = hn::And(words, hn::Set(tag, 0x7FFFFFFF));
    const Vector odd = hn::And(hn::ShiftRight<13>(words), hn::Set(tag, 1));
    Vector bits = hn::ShiftRight<13>(magnitude - hn::Set(tag, ((127 - 15) << 23) - 0xFFF) + odd);
    bits = hn::Min(bits, hn::Set(tag, 0x7C00));
    const auto half = hn::Set(floats, 0.5F);
    const Vector subnormal =
        hn::BitCast(tag, hn::BitCast(floats, magnitude) + half) - hn::BitCast(tag, half);
    bits = hn::IfThenElse(magnitude < hn::Set(tag, ir::word(0x1p-14F)), subnormal, bits);
    bits = hn::IfThenElse(magnitude > hn::Set(tag, ir::word(infinity)), hn::Set(tag, 0x7E00), bits);
    return truncate<Stored>(hn::Or(bits, hn::ShiftRight<16>(words - magnitude)));
  }
#endif
};

template <DType dtype>
struct Float8Format {
  using Stored = std::uint8_t;

  /// An E5M2 code is the top of a float16. Moved down a bit, an E4M3 code is the float16 of 1/256
  /// its value, and only NaN's carries into the exponent's top bit, which makes it a NaN there too.
  template <class Vector>
  static HWY_INLINE auto widen(Vector stored) {
    const Narrow<std::uint16_t, Vector> tag;
    const auto halves = hn::ShiftLeft<8>(hn::PromoteTo(tag, stored));
    if constexpr (dtype == float8_e5m2) {
      return Float16Format::widen(halves);
    } else {
      const Narrow<float, Vector> floats;
      const auto sign = hn::And(halves, hn::Set(tag, 0x8000));
      const auto magnitude = hn::ShiftRight<1>(hn::Xor(halves, sign));
      const auto carry = hn::And(magnitude + hn::Set(tag, 0x80), hn::Set(tag, 0x4000));
      const auto small = Float16Format::widen(hn::Or(hn::Or(sign, magnitude), carry));
      return hn::BitCast(Narrow<Word, Vector>(), hn::BitCast(floats, small) * hn::Set(floats, 256));
    }
  }

  template <class Vector>
  static HWY_INLINE auto narrow(Vector words) {
    constexpr int dropped = dtype == float8_e4m3 ? 20 : 21;
    constexpr Word bias = dtype == float8_e4m3 ? 7 : 15;
    constexpr Word least_normal = (128 - bias) << 23;
    const hn::DFromV<Vector> tag;
    const Narrow<float, Vector> floats;
    const Vector whole = hn::And(words, hn::Set(tag, 0x7FFFFFFF));
    const Vector magnitude = hn::Min(whole, hn::Set(tag, ir::word(ir::fp8_limit(dtype))));
    const Vector odd = hn::And(hn::ShiftRight<dropped>(magnitude), hn::Set(tag, 1));
    const Vector offset = hn::Set(tag, ((127 - bias) << 23) - ((1U << (dropped - 1)) - 1));
    Vector bits = hn::ShiftRight<dropped>(magnitude - offset + odd);
    // The last bit of this float is worth as much as that of a subnormal code.
    const Vector anchor = hn::Set(tag, least_normal + (Word{dropped} << 23));
    const Vector subnormal =
        hn::BitCast(tag, hn::BitCast(floats, magnitude) + hn::BitCast(floats, anchor)) - anchor;
    bits = hn::IfThenElse(magnitude < hn::Set(tag, least_normal), subnormal, bits);
    bits = hn::IfThenElse(whole > hn::Set(tag, ir::word(infinity)), hn::Set(tag, 0x7F), bits);
    return truncate<Stored>(hn::Or(bits, hn::ShiftRight<24>(words - whole)));
  }
};

/// Rows of one format's elements. Strides count elements.
template <class Format>
struct Matrix {
  using Stored = typename Format::Stored;

  Stored* data;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;

  Stored* at(std::int64_t row, std::int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }

  Matrix transposed() const { return {data, column_stride, row_stride}; }

  template <class Tag>
  HWY_INLINE auto get(Tag, const Stored* from, std::int64_t count = hn::MaxLanes(Tag())) const {
    return Format::widen(read(hn::Rebind<Stored, Tag>(), from, count));
  }

  /// Any stride, and up to a vector of elements.
  HWY_INLINE Words gather(const Stored* from, std::int64_t count) const {
    if (column_stride == 1) return get(u32, from, count);
    if (column_stride == 0) {
      Stored element;
      std::memcpy(&element, from, sizeof(Stored));
      return Format::widen(hn::Set(Narrow<Stored, Words>(), element));
    }
    Stored elements[lanes] = {};
    for (std::int64_t lane = 0; lane < count; ++lane) {
      std::memcpy(&elements[lane], from + lane * column_stride, sizeof(Stored));
    }
    return get(u32, elements);
  }

  HWY_INLINE void scatter(Words words, Stored* to, std::int64_t count) const {
    if (column_stride == 1) return write(Format::narrow(words), to, count);
    Stored elements[lanes];
    write(Format::narrow(words), elements);
    for (std::int64_t lane = 0; lane < count; ++lane) {
      std::memcpy(to + lane * column_stride, &elements[lane], sizeof(Stored));
    }
  }
};

/// Converts a row at a time.
template <class From, class To>
HWY_NOINLINE void transfer_rows(Matrix<From> from, Matrix<To> to, std::int64_t rows,
                                std::int64_t columns) {
  const bool contiguous = from.column_stride == 1 && to.column_stride == 1;
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto* source = from.at(row, 0);
    auto* target = to.at(row, 0);
    std::int64_t column = 0;
    if constexpr (std::is_same_v<To, BFloat16Format>) {
      for (; contiguous && column + 2 * lanes <= columns; column += 2 * lanes) {
        write_upper_halves(round_upper_half(from.get(u32, source + column)),
                           round_upper_half(from.get(u32, source + column + lanes)),
                           target + column);
      }
    }
    for (; contiguous && column + lanes <= columns; column += lanes) {
      write(To::narrow(from.get(u32, source + column)), target + column);
    }
    for (; column < columns; column += lanes) {
      const std::int64_t count = std::min(lanes, columns - column);
      to.scatter(from.gather(from.at(row, column), count), to.at(row, column), count);
    }
  }
}

#if HWY_CAP_GE256
constexpr std::int64_t square = 8;

/// Converts an 8x8 square whose columns are contiguous in `from`, and whose rows are in `to`.
template <class From, class To>
HWY_INLINE void transfer_square(Matrix<From> from, Matrix<To> to) {
  const hn::CappedTag<Word, square> tag;
  const hn::Repartition<std::uint64_t, decltype(tag)> pairs;
  hn::Vec<decltype(tag)> quads[square];
#pragma GCC unroll 2
  for (int first = 0; first < square; first += 4) {
    const auto a = from.get(tag, from.at(0, first));
    const auto b = from.get(tag, from.at(0, first + 1));
    const auto c = from.get(tag, from.at(0, first + 2));
    const auto d = from.get(tag, from.at(0, first + 3));
    const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(tag, a, b));
    const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(tag, a, b));
    const auto cd_low = hn::BitCast(pairs, hn::InterleaveLower(tag, c, d));
    const auto cd_high = hn::BitCast(pairs, hn::InterleaveUpper(tag, c, d));
    quads[first] = hn::BitCast(tag, hn::InterleaveLower(pairs, ab_low, cd_low));
    quads[first + 1] = hn::BitCast(tag, hn::InterleaveUpper(pairs, ab_low, cd_low));
    quads[first + 2] = hn::BitCast(tag, hn::InterleaveLower(pairs, ab_high, cd_high));
    quads[first + 3] = hn::BitCast(tag, hn::InterleaveUpper(pairs, ab_high, cd_high));
  }
#pragma GCC unroll 4
  for (int row = 0; row < 4; ++row) {
    write(To::narrow(hn::ConcatLowerLower(tag, quads[row + 4], quads[row])), to.at(row, 0));
    write(To::narrow(hn::ConcatUpperUpper(tag, quads[row + 4], quads[row])), to.at(row + 4, 0));
  }
}
#endif

template <class From, class To>
void transfer(Matrix<From> from, Matrix<To> to, std::int64_t rows, std::int64_t columns) {
  // Make the rows those of the destination, if it has contiguous ones, and never single elements.
  if (columns == 1 || (to.row_stride == 1 && to.column_stride != 1 && rows > 1)) {
    from = from.transposed();
    to = to.transposed();
    std::swap(rows, columns);
  }
  if (from.column_stride == 1 && to.column_stride == 1 && from.row_stride == columns &&
      to.row_stride == columns) {
    return transfer_rows(from, to, 1, rows * columns);
  }
#if HWY_CAP_GE256
  if (from.row_stride == 1 && from.column_stride > 1 && to.column_stride == 1 && rows >= square &&
      columns >= square) {
    // The last square of a ragged side overlaps the one before it.
    for (std::int64_t next_column = 0; next_column < columns; next_column += square) {
      const std::int64_t column = std::min(next_column, columns - square);
      for (std::int64_t next_row = 0; next_row < rows; next_row += square) {
        const std::int64_t row = std::min(next_row, rows - square);
        transfer_square<From, To>({from.at(row, column), 1, from.column_stride},
                                  {to.at(row, column), to.row_stride, 1});
      }
    }
    return;
  }
#endif
  transfer_rows(from, to, rows, columns);
}

/// Calls `body` with the view as a Matrix of its format.
template <class Body>
HWY_INLINE void with_matrix(const MatrixView& matrix, const Body& body) {
  const auto as = [&](auto format) {
    using Format = decltype(format);
    body(Matrix<Format>{reinterpret_cast<typename Format::Stored*>(matrix.data), matrix.row_stride,
                        matrix.column_stride});
  };
  switch (matrix.dtype) {
    case float16:
      return as(Float16Format());
    case bfloat16:
      return as(BFloat16Format());
    case float8_e4m3:
      return as(Float8Format<float8_e4m3>());
    case float8_e5m2:
      return as(Float8Format<float8_e5m2>());
    case bool_:
      return as(BoolFormat());
    default:
      return as(WordFormat());
  }
}

/// Between two matrices of int64, which needs no format.
inline void copy_wide(const MatrixView& from, const MatrixView& to) {
  for (std::int64_t row = 0; row < to.rows; ++row) {
    const auto* source = reinterpret_cast<const std::int64_t*>(from.at(row, 0));
    auto* target = reinterpret_cast<std::int64_t*>(to.at(row, 0));
    for (std::int64_t column = 0; column < to.columns; ++column) {
      target[column * to.column_stride] = source[column * from.column_stride];
    }
  }
}

inline MatrixView wide_rows(const void* data, std::int64_t pitch, const MatrixView& like) {
  return {
      static_cast<std::byte*>(const_cast<void*>(data)), int64, like.rows, like.columns, pitch, 1};
}

inline void load(const MatrixView& from, void* to, std::int64_t pitch) {
  if (from.dtype == int64) return copy_wide(from, wide_rows(to, pitch, from));
  const Matrix<WordFormat> words{static_cast<Word*>(to), pitch};
  with_matrix(from, [&](auto matrix) { transfer(matrix, words, from.rows, from.columns); });
}

inline void store(const void* from, std::int64_t pitch, const MatrixView& to) {
  if (to.dtype == int64) return copy_wide(wide_rows(from, pitch, to), to);
  const Matrix<WordFormat> words{static_cast<Word*>(const_cast<void*>(from)), pitch};
  with_matrix(to, [&](auto matrix) { transfer(words, matrix, to.rows, to.columns); });
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
