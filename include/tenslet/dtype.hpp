#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include <tenslet/export.hpp>

namespace tenslet {

/// The type of a tensor's elements. The first five and int64 take part in arithmetic. The rest are
/// storage types: they can be loaded, saved, viewed, copied, gathered and cast. FP8 also has the
/// operations of quantize.hpp.
enum class DType : std::uint8_t {
  float32,
  float16,
  bfloat16,
  int32,
  bool_,
  float64,
  int64,
  int16,
  int8,
  uint64,
  uint32,
  uint16,
  uint8,
  float8_e4m3,
  float8_e5m2,
};
using enum DType;

/// Bytes per element.
constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case float64:
    case int64:
    case uint64:
      return 8;
    case float32:
    case int32:
    case uint32:
      return 4;
    case float16:
    case bfloat16:
    case int16:
    case uint16:
      return 2;
    default:
      return 1;
  }
}

/// Whether operations compute on this dtype, rather than only move it.
constexpr bool is_arithmetic(DType dtype) { return dtype <= bool_ || dtype == int64; }

/// Whether this is float32, float16 or bfloat16.
constexpr bool is_float(DType dtype) { return dtype <= bfloat16; }

/// Whether this is a signed or unsigned integer of any width. bool is not.
constexpr bool is_integer(DType dtype) {
  return dtype == int32 || (dtype >= int64 && dtype <= uint8);
}

/// Whether this is float8_e4m3 or float8_e5m2.
constexpr bool is_fp8(DType dtype) { return dtype >= float8_e4m3; }

/// The name that Python uses too: "float32", "bool".
TENSLET_API std::string_view to_string(DType dtype);

/// Reads a name from `to_string`, or a short one such as "f16". Throws ArgumentError.
TENSLET_API DType parse_dtype(std::string_view name);

/// The dtype whose elements are laid out as the C++ type `T`.
template <class T>
constexpr DType dtype_of() {
  constexpr auto pick = [](DType one, DType two, DType four, DType eight) {
    return sizeof(T) == 1 ? one : sizeof(T) == 2 ? two : sizeof(T) == 4 ? four : eight;
  };
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "no dtype holds this type");
  if (std::is_same_v<T, bool>) return bool_;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  return std::is_signed_v<T> ? pick(int8, int16, int32, int64)
                             : pick(uint8, uint16, uint32, uint64);
}

}  // namespace tenslet
