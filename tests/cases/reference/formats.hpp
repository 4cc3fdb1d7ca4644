// The number formats, written out from their definitions.
#pragma once

#include <cstddef>

#include <tenslet/dtype.hpp>

namespace tenslet::reference {

/// The most that rounding to a float dtype changes a normal number by, as a fraction of it.
constexpr double roundoff(DType dtype) {
  if (dtype == float16) return 0x1p-11;
  return dtype == bfloat16 ? 0x1p-8 : 0x1p-24;
}

constexpr bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }
constexpr bool is_real(DType dtype) { return is_float(dtype) || is_fp8(dtype) || dtype == float64; }

/// The greatest finite value of a float dtype.
double greatest(DType dtype);

/// What a float becomes in `dtype`: the nearest float, with ties to even, which in FP8 is always
/// finite; the truncated and saturated integer, or zero for NaN; or whether it is not zero.
double stored(double value, DType dtype);

/// What an integer becomes in the integer `dtype`: its low bits.
double wrapped(double value, DType dtype);

/// Writes a value that `dtype` can hold.
void encode(double value, DType dtype, std::byte* to);
double decode(const std::byte* from, DType dtype);

}  // namespace tenslet::reference
