// Copies and casts between any dtypes. A cast goes through a 64-bit type that holds its source
// exactly, so that it rounds only once.
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

constexpr std::int64_t capacity = 1024;

template <class T>
using Block = std::array<T, capacity>;

/// Calls `body(element, position)` for each element, in row-major order.
template <class T, class Body>
void for_each_element(const MatrixView matrix, const Body& body) {
  std::int64_t position = 0;
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    T* elements = reinterpret_cast<T*>(matrix.data) + row * matrix.row_stride;
    for (std::int64_t column = 0; column < matrix.columns; ++column) {
      body(elements[column * matrix.column_stride], position++);
    }
  }
}

template <class To, class Wide>
To cast(Wide value) {
  if constexpr (std::is_floating_point_v<Wide> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<Wide>(Limits::min())) return Limits::min();
    if (value >= static_cast<Wide>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

/// Rounds to the neighbouring float whose last bit is set, unless the value is a float. Rounding
/// that to a half or to FP8 gives what rounding the value itself would.
template <class Wide>
float round_to_odd(Wide value) {
  using Exact = std::conditional_t<std::is_integral_v<Wide>, long double, double>;
  const auto nearest = static_cast<float>(value);
  const Exact excess = std::abs(Exact{nearest}) - std::abs(static_cast<Exact>(value));
  if (excess == 0 || std::isnan(excess)) return nearest;
  return std::bit_cast<float>((ir::word(nearest) - (excess > 0 ? 1 : 0)) | 1);
}

template <class To, class Wide>
void write_as(const Block<Wide>& values, const MatrixView& to) {
  for_each_element<To>(to, [&](To& element, std::int64_t at) { element = cast<To>(values[at]); });
}

template <class Wide>
void write(const Routines& simd, const Block<Wide>& values, const MatrixView& to) {
  // clang-format off
  switch (to.dtype) {
    case float32: return write_as<float>(values, to);
    case float64: return write_as<double>(values, to);
    case int64: return write_as<std::int64_t>(values, to);
    case int32: return write_as<std::int32_t>(values, to);
    case int16: return write_as<std::int16_t>(values, to);
    case int8: return write_as<std::int8_t>(values, to);
    case uint64: return write_as<std::uint64_t>(values, to);
    case uint32: return write_as<std::uint32_t>(values, to);
    case uint16: return write_as<std::uint16_t>(values, to);
    case uint8: return write_as<std::uint8_t>(values, to);
    default: break;
  }
  // clang-format on
  Block<Word> words;
  for (std::int64_t at = 0; at < to.rows * to.columns; ++at) {
    words[at] = to.dtype == bool_ ? Word{values[at] != 0} : ir::word(round_to_odd(values[at]));
  }
  simd.store(words.data(), to.columns, to);
}

template <class From, class Wide>
void cast_stored(const Routines& simd, const MatrixView& from, const MatrixView& to) {
  Block<Wide> values;
  for_each_element<From>(from, [&](From element, std::int64_t at) { values[at] = Wide{element}; });
  write(simd, values, to);
}

/// From an arithmetic dtype, which loads as `Loaded`.
template <class Loaded, class Wide>
void cast_loaded(const Routines& simd, const MatrixView& from, const MatrixView& to) {
  Block<Loaded> loaded;
  simd.load(from, loaded.data(), from.columns);
  Block<Wide> values;
  std::copy_n(loaded.begin(), from.rows * from.columns, values.begin());
  write(simd, values, to);
}

template <class Bits>
void copy_bits(const Routines&, const MatrixView& from, const MatrixView& to) {
  for (std::int64_t row = 0; row < to.rows; ++row) {
    const auto* source = reinterpret_cast<const Bits*>(from.data) + row * from.row_stride;
    auto* target = reinterpret_cast<Bits*>(to.data) + row * to.row_stride;
    if (from.column_stride == 1 && to.column_stride == 1) {
      std::memcpy(target, source, to.columns * sizeof(Bits));
      continue;
    }
    for (std::int64_t column = 0; column < to.columns; ++column) {
      target[column * to.column_stride] = source[column * from.column_stride];
    }
  }
}

/// For equal dtypes of 32 bits, and for casts among the floats.
void copy_through_words(const Routines& simd, const MatrixView& from, const MatrixView& to) {
  if (size_of(to.dtype) == sizeof(Word) && to.column_stride == 1) {
    return simd.load(from, to.data, to.row_stride);
  }
  Block<Word> words;
  simd.load(from, words.data(), from.columns);
  simd.store(words.data(), to.columns, to);
}

using TileCopy = void (*)(const Routines& simd, const MatrixView& from, const MatrixView& to);

TileCopy choose_copy(DType from, DType to) {
  if (from == to) {
    if (size_of(to) == 1) return copy_bits<std::uint8_t>;
    if (size_of(to) == 2) return copy_bits<std::uint16_t>;
    return size_of(to) == 4 ? copy_through_words : copy_bits<std::uint64_t>;
  }
  if (ir::type_of(from) == ir::Type::f32) {
    return ir::type_of(to) == ir::Type::f32 ? copy_through_words : cast_loaded<float, double>;
  }
  // clang-format off
  switch (from) {
    case float64: return cast_stored<double, double>;
    case int64: return cast_stored<std::int64_t, std::int64_t>;
    case int16: return cast_stored<std::int16_t, std::int64_t>;
    case int8: return cast_stored<std::int8_t, std::int64_t>;
    case uint64: return cast_stored<std::uint64_t, std::uint64_t>;
    case uint32: return cast_stored<std::uint32_t, std::int64_t>;
    case uint16: return cast_stored<std::uint16_t, std::int64_t>;
    case uint8: return cast_stored<std::uint8_t, std::int64_t>;
    default: return cast_loaded<std::int32_t, std::int64_t>;
  }
  // clang-format on
}

class CopyKernel final : public Kernel {
 public:
  CopyKernel(const Machine& machine, const ir::Problem& problem)
      : Kernel(machine, "copy"),
        operands_(operands_of(problem)),
        grid_(elementwise_grid(operands_, operands_[1], capacity)),
        copy_(choose_copy(operands_[0].dtype, operands_[1].dtype)) {}

  void run(const Call& call) const override {
    const std::int64_t grain = grain_for(grid_.tile_size());
    pool_.split(grid_.count(), grain, [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t number = begin; number < end; ++number) {
        const Tile tile = grid_[number];
        copy_(simd_, tile.of(operands_[0], call.operands[0]),
              tile.of(operands_[1], call.operands[1]));
      }
    });
  }

 private:
  std::vector<ir::Operand> operands_;
  Grid grid_;
  TileCopy copy_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Copy&,
                                    const ir::Problem& problem) {
  return std::make_unique<CopyKernel>(machine, problem);
}

}  // namespace tenslet::cpu
